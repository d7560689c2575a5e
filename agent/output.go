//go:build unix

package agent

import (
	"errors"
	"io"
	"os"
	"strings"
	"time"

	"github.com/refit-k8s/refit/agent/internal/host"
	"github.com/refit-k8s/refit/events"
)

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
