package export

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/runtime/journal"
)

const (
	// maxLine is a hundred times a large entry of a journal.
	maxLine = 64 << 20
	// maxPreamble is how many lines may stand above the header, as when a terminal's output is saved.
	maxPreamble = 20
	// maxDamaged is how many unreadable lines in a row show that the rest is no log.
	maxDamaged = 1000
)

var errNotALog = errors.New(
	"this is not a rollout's log, which has one JSON object on each line and is not compressed: make one with refit export")

// Reader reads a file as far as it goes, and notes what is wrong with it.
type Reader struct {
	Header
	lines *bufio.Scanner
	// number is the current line's position in the file, and last the highest N that a line has carried.
	number, last int
	// ended is set once the End line is read, and exhausted once the file has no more lines.
	ended, exhausted bool
	dropped          []string
	seen             map[string]bool

	gaps, repeats, redeliveries, unknown, damaged defect
}

// defect counts one kind of damage in a file, and remembers its first case.
type defect struct {
	count, line int
	detail      string
}

func (f *defect) add(count, line int, detail string) {
	if f.count == 0 {
		f.line, f.detail = line, fmt.Sprintf("%.200s", detail)
	}
	f.count += count
}

// fullReader fills the whole buffer. A Scanner rescans its line after each read, so short reads make a long line quadratic.
type fullReader struct{ io.Reader }

func (f fullReader) Read(p []byte) (int, error) {
	n, err := io.ReadFull(f.Reader, p)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		err = io.EOF
	}
	return n, err
}

// Open reads a file's header.
func Open(file io.Reader) (*Reader, error) {
	text := transform.NewReader(file, unicode.BOMOverride(transform.Nop))
	r := &Reader{lines: bufio.NewScanner(fullReader{text}), seen: map[string]bool{}}
	r.lines.Buffer(make([]byte, 1<<16), maxLine)
	for r.Format == 0 && r.number < maxPreamble && r.lines.Scan() {
		r.number++
		_ = json.Unmarshal(r.lines.Bytes(), &r.Header) // Format stays 0 if the line is no header
	}
	switch err := r.lines.Err(); {
	case err != nil && !errors.Is(err, bufio.ErrTooLong):
		return nil, err
	case r.Format <= 0:
		return nil, errNotALog
	case r.Format > Format:
		return nil, fmt.Errorf("the log has format %d, and this release reads up to %d: upgrade Refit", r.Format, Format)
	}
	return r, nil
}

// Each calls each for the records in order. It skips those that are repeated or unreadable.
func (r *Reader) Each(each func(Record) error) error {
	for unread := 0; r.lines.Scan(); {
		r.number++
		text := bytes.TrimSpace(r.lines.Bytes())
		if len(text) == 0 {
			continue
		}
		l, err := decode(text)
		if errors.Is(err, journal.ErrNewer) || errors.Is(err, events.ErrNewerSchema) {
			return fmt.Errorf("line %d: %w", r.number, err)
		}
		if unread++; l.N > 0 {
			unread = 0
		} else if unread > maxDamaged {
			return fmt.Errorf("%d lines in a row are no records, up to line %d (%.200s): export the log again, and leave it unedited",
				maxDamaged, r.number, err.Error())
		}
		if r.admit(l, err) {
			if err := each(l.Record); err != nil {
				return err
			}
		}
	}
	if r.exhausted = true; errors.Is(r.lines.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("line %d is over %d MiB, which no record is: export the log again", r.number+1, maxLine>>20)
	}
	return r.lines.Err()
}

func decode(text []byte) (l line, err error) {
	err = json.Unmarshal(text, &l)
	switch {
	case l.Entry != nil && l.Entry.Format > journal.Format:
		return l, journal.Newer(l.Entry.Format)
	case errors.Is(err, events.ErrUnknownType), errors.Is(err, events.ErrNewerSchema):
		return l, errors.Unwrap(err)
	case err != nil:
		return line{}, err
	case l.N <= 0 || (!l.End && (l.At.IsZero() || (l.Event == nil) == (l.Entry == nil))):
		return line{}, errors.New("it is no record")
	case l.Entry != nil && !slices.Contains(Services, l.Service):
		return l, fmt.Errorf("%w: the journal of %q", events.ErrUnknownType, l.Service)
	}
	return l, nil
}

// admit reports whether a line holds a record that is new.
func (r *Reader) admit(l line, err error) bool {
	switch {
	case err != nil && !errors.Is(err, events.ErrUnknownType):
		r.damaged.add(1, r.number, err.Error())
		return false
	case l.N <= r.last:
		r.repeats.add(1, r.number, "")
		return false
	case l.N > r.last+1:
		r.gaps.add(l.N-r.last-1, r.number, "")
	}
	switch r.last = l.N; {
	case err != nil:
		r.unknown.add(1, r.number, err.Error())
	case l.End:
		r.ended, r.dropped = true, l.Dropped
	case l.Event == nil:
		return true
	case r.seen[l.Event.ID]:
		r.redeliveries.add(1, r.number, l.Event.ID)
	default:
		r.seen[l.Event.ID] = true
		return true
	}
	return false
}

// Whole reports whether the file, once it is read, lacks nothing.
func (r *Reader) Whole() bool { return r.ended && r.gaps.count+r.unknown.count+len(r.dropped) == 0 }

// HasGaps reports whether lines are missing or unreadable in the middle of the file. Only editing or corruption causes that.
func (r *Reader) HasGaps() bool { return r.gaps.count > 0 }

// Notes says what is wrong with the file, as far as it is read.
func (r *Reader) Notes() []string {
	notes := slices.Clone(r.dropped)
	if r.exhausted && !r.ended {
		const note = "The file is cut off after record %d, and is replayed that far. Export it again for the rest."
		notes = append(notes, fmt.Sprintf(note, r.last))
	}
	for _, kind := range []struct {
		defect
		text string
	}{
		{r.gaps, "record(s) are missing, the first before line"},
		{r.repeats, "duplicate or misplaced line(s) are passed over, the first at line"},
		{r.redeliveries, "duplicate event(s) are passed over, the first at line"},
		{r.unknown, "record(s) need a later release and are passed over, the first at line"},
		{r.damaged, "unreadable line(s) are passed over, the first at line"},
	} {
		if kind.count > 0 {
			detail := strings.TrimSuffix(" ("+kind.detail+")", " ()")
			notes = append(notes, fmt.Sprintf("%d %s %d%s.", kind.count, kind.text, kind.line, detail))
		}
	}
	return notes
}
