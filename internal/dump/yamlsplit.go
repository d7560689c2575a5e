package dump

import (
	"bytes"
	"slices"
)

// yamlDocument is one document of a file, found by its lines alone.
type yamlDocument struct {
	text []byte
	line int
	// text[itemsAt:itemsEnd] is what lies under the key "items".
	itemsAt, itemsEnd int
	hasKind           bool
	// closed means that the kind follows the items, which are therefore complete.
	closed bool
	// unfinished means that the file ends here, in the middle of a line.
	unfinished bool
}

// yamlSplitter ends a document at a marker, at a prompt, or at a repeated key, which
// is what two commands leave when they write to one file.
type yamlSplitter struct {
	text      []byte
	documents []yamlDocument
	open      yamlDocument
	start     int
	keys      map[string]bool // nil between documents
	inItems   bool
}

func splitYAML(text []byte) []yamlDocument {
	s := &yamlSplitter{text: text}
	at, number := 0, 1
	for line := range bytes.Lines(text) {
		s.readLine(line, at, number)
		at, number = at+len(line), number+1
	}
	s.open.unfinished = !bytes.HasSuffix(text, []byte("\n"))
	s.end(len(text))
	return s.documents
}

func (s *yamlSplitter) readLine(line []byte, at, number int) {
	if s.keys != nil && line[0] == ' ' || isBlankOrComment(line) {
		return
	}
	key := keyOf(line)
	marker := bytes.HasPrefix(line, []byte("---")) || bytes.HasPrefix(line, []byte("...")) || line[0] == '%'
	if marker || !isEntry(line) && (key == nil || s.keys == nil) && isTerminalNoise(line) {
		s.end(at)
		return
	}
	if s.keys[string(key)] {
		s.end(at)
	}
	if s.keys == nil {
		s.open, s.start, s.keys = yamlDocument{line: number}, at, map[string]bool{}
	}
	if key != nil && !isEntry(line) && line[0] != ' ' {
		s.topKey(string(key), line, at)
	}
}

func (s *yamlSplitter) topKey(key string, line []byte, at int) {
	s.endItems(at)
	s.keys[key] = true
	switch {
	case key == "kind":
		s.open.hasKind, s.open.closed = true, s.keys["items"]
	case string(bytes.TrimSpace(line)) == "items:":
		s.open.itemsAt, s.inItems = at+len(line)-s.start, true
	}
}

func (s *yamlSplitter) endItems(at int) {
	if s.inItems {
		s.open.itemsEnd, s.inItems = at-s.start, false
	}
}

func (s *yamlSplitter) end(at int) {
	if s.keys != nil {
		s.endItems(at)
		s.open.text = s.text[s.start:at]
		s.documents, s.keys = append(s.documents, s.open), nil
	}
}

// pieces returns each of the document's items as a sequence of one, and the document without them.
func (p *yamlDocument) pieces() (rest []byte, items [][]byte) {
	block := p.text[p.itemsAt:p.itemsEnd]
	at, start, indent := 0, 0, -1
	for line := range bytes.Lines(block) {
		switch depth := len(line) - len(bytes.TrimLeft(line, " ")); {
		case indent >= 0 && depth > indent || isBlankOrComment(line):
		case !isEntry(line[depth:]) || depth < indent:
			return p.text, nil
		case indent < 0:
			indent = depth
		default:
			items, start = append(items, block[start:at]), at
		}
		at += len(line)
	}
	if indent < 0 {
		return p.text, nil
	}
	return slices.Concat(p.text[:p.itemsAt], p.text[p.itemsEnd:]), append(items, block[start:])
}

func isBlankOrComment(line []byte) bool {
	line = bytes.TrimSpace(line)
	return len(line) == 0 || line[0] == '#'
}

// isEntry reports whether text starts an entry of a sequence.
func isEntry(text []byte) bool {
	return len(text) > 0 && text[0] == '-' && (len(text) == 1 || text[1] <= ' ')
}

// keyOf returns the key that text starts with, or nil.
func keyOf(text []byte) []byte {
	end := bytes.IndexByte(text, ':')
	if end <= 0 || end+1 < len(text) && text[end+1] > ' ' {
		return nil
	}
	return text[:end]
}
