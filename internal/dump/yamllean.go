package dump

import "bytes"

// yamlLevel is a mapping that a line may belong to.
type yamlLevel struct {
	// parent is the column of the key that holds the mapping, and column that of its own keys, once known.
	parent, column int
	without        fields
}

// leanYAML empties the bulky fields of one object, going by indentation. Only a key at the very
// column of a known mapping is believed, so text inside a block scalar is never taken for one.
func leanYAML(text []byte) []byte {
	out := make([]byte, 0, min(len(text), 4096))
	levels := []yamlLevel{{parent: -1, column: -1, without: bulk}}
	for line := range bytes.Lines(text) {
		column := keyColumn(line)
		if isBlankOrComment(line[column:]) {
			if levels[len(levels)-1].without != nil {
				out = append(out, line...)
			}
			continue
		}
		for column <= levels[len(levels)-1].parent {
			levels = levels[:len(levels)-1]
		}
		level := &levels[len(levels)-1]
		if level.without == nil {
			continue
		}
		if level.column < 0 {
			level.column = column
		}
		key := keyOf(line[column:])
		inner, listed := level.without[string(key)]
		if listed && column == level.column && (inner == nil || isBlankOrComment(line[column+len(key)+1:])) {
			levels = append(levels, yamlLevel{parent: column, column: -1, without: inner})
			out = appendKey(out, line, column, len(key), inner == nil)
		} else {
			out = append(out, line...)
		}
	}
	return out
}

// keyColumn looks past the dash of a sequence's entry.
func keyColumn(line []byte) int {
	column := indentOf(line)
	if isEntry(line[column:]) {
		column += 1 + indentOf(line[column+1:])
	}
	return column
}

// appendKey writes a key without its value. Of a key that is left out, it writes only the dash before it.
func appendKey(out, line []byte, column, length int, leftOut bool) []byte {
	switch {
	case !leftOut:
		return append(append(out, line[:column+length+1]...), '\n')
	case column > indentOf(line):
		return append(append(out, line[:column]...), '\n')
	}
	return out
}
