//go:build unix

package agent

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/refit-k8s/refit/agent/command"
	"github.com/refit-k8s/refit/agent/internal/host"
	"github.com/refit-k8s/refit/events"
)

// The files in a command's folder.
const (
	commandFile = "order.json"
	programFile = "program.json"
	startedFile = "started.json"
	lockFile    = "lock"
	outputFile  = "output"
	earlierFile = "output.earlier"
	failureFile = "failure.json"
	waitingFile = "waiting.json"
	resultFile  = "result.json"
)

// entry is one command in the journal.
type entry struct {
	delivery
	dir string
}

func (e *entry) path(name string) string { return filepath.Join(e.dir, name) }

// started reports whether the program may have run. If that cannot be read, it assumes so.
func (e *entry) started() bool {
	_, err := os.Stat(e.path(startedFile))
	return !errors.Is(err, fs.ErrNotExist)
}

// running reports whether the program or its supervisor is alive, whichever run of the agent started them.
func (e *entry) running() bool {
	held, err := lock(e.path(lockFile))
	if err == nil {
		_ = held.Close()
	}
	return errors.Is(err, syscall.EWOULDBLOCK)
}

// unlocked returns a channel that closes once the program and its supervisor have ended.
func (e *entry) unlocked() <-chan struct{} {
	ended := make(chan struct{})
	go func() {
		if held, err := lockAs(e.path(lockFile), syscall.LOCK_EX); err == nil {
			_ = held.Close()
			close(ended)
		}
	}()
	return ended
}

// state reads the entry's files in the order in which they are written, so that a program seen to have ended is seen with its result.
func (e *entry) state() command.Entry {
	seen := command.Entry{Command: e.Command, Started: e.started(), Running: e.running()}
	var p program
	_, _ = readFile(e.path(programFile), &p) // without it, a reboot is not detected
	seen.Boot, seen.Result = p.Boot, e.result()
	return seen
}

func (e *entry) result() *events.CommandResult {
	var result events.CommandResult
	switch found, err := readFile(e.path(resultFile), &result); {
	case err != nil:
		return resultOf(e.Command, events.CommandUnknown, "its result was lost: "+err.Error())
	case !found:
		return nil
	}
	return &result
}

func (e *entry) record(result *events.CommandResult) error {
	return writeFile(e.path(resultFile), result)
}

// withdraw removes the program's file, so that a supervisor that starts late runs nothing. It reports false if one has already begun.
func (e *entry) withdraw() (inTime bool, err error) {
	held, err := lock(e.path(lockFile))
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	defer func() { _ = held.Close() }()
	if e.started() {
		return false, nil
	}
	return true, os.RemoveAll(e.path(programFile))
}

func readFile[T any](path string, into *T) (found bool, err error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if err == nil {
		err = json.Unmarshal(text, into)
	}
	if err != nil {
		return false, fmt.Errorf("reading %s: %w", path, err)
	}
	return true, nil
}

// writeFile replaces a file, and returns once that would survive a power cut.
func writeFile[T any](path string, value T) error {
	return host.Replace(path, 0o600, func(to io.Writer) error { return json.NewEncoder(to).Encode(value) })
}

// lock takes a file's lock, which lasts until every process that shares the open file has closed it or died.
func lock(path string) (*os.File, error) { return lockAs(path, syscall.LOCK_EX|syscall.LOCK_NB) }

func lockAs(path string, how int) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), how); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

const (
	// outputTail is how many bytes of a program's output are reported.
	outputTail = 2 << 10
	// maxOutput is the size at which the output file is rotated. Only one earlier part is kept.
	maxOutput = 4 << 20
	trimEvery = 100 * time.Millisecond
)

// progress returns what the program last printed, and what it is waiting for.
func (e *entry) progress() events.CommandProgress {
	progress := events.CommandProgress{Command: e.Command.ID, Output: e.output()}
	_, _ = readFile(e.path(waitingFile), &progress.Waiting) // most work never waits
	return progress
}

// output returns the end of what the program printed.
func (e *entry) output() string {
	tail := tailOf(e.path(outputFile), outputTail)
	// After a power cut, what had not reached the disk reads as zero bytes.
	return strings.ToValidUTF8(strings.ReplaceAll(tailOf(e.path(earlierFile), outputTail-len(tail))+tail, "\x00", ""), "")
}

func tailOf(path string, size int) string {
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer func() { _ = file.Close() }()
	_, _ = file.Seek(-int64(size), io.SeekEnd) // a shorter file is read from its start
	tail, _ := io.ReadAll(io.LimitReader(file, int64(size)))
	return string(tail)
}

// limitOutput rotates the output while run runs. The program writes to the file directly: a pipe would kill it if its supervisor died.
func (e *entry) limitOutput(output *os.File, run func() error) error {
	ended := make(chan error)
	go func() { ended <- run() }()
	for ticks := time.Tick(trimEvery); ; {
		select {
		case err := <-ended:
			_ = e.trim(output) // the work's result matters more
			return err
		case <-ticks:
			_ = e.trim(output)
		}
	}
}

func (e *entry) trim(output *os.File) error {
	if info, err := output.Stat(); err != nil || info.Size() <= maxOutput {
		return err
	}
	tail := tailOf(output.Name(), maxOutput)
	return errors.Join(output.Truncate(0), host.Write(e.path(earlierFile), 0o600, tail))
}
