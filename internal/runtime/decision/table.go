package decision

import "encoding/json"

// Table is a map that has a JSON form although its keys are structs.
type Table[K comparable, V any] map[K]V

type row[K, V any] struct {
	Key   K
	Value V
}

// MarshalJSON writes the rows, in no order.
func (t Table[K, V]) MarshalJSON() ([]byte, error) {
	rows := make([]row[K, V], 0, len(t))
	for key, value := range t {
		rows = append(rows, row[K, V]{key, value})
	}
	return json.Marshal(rows)
}

func (t *Table[K, V]) UnmarshalJSON(text []byte) error {
	var rows []row[K, V]
	err := json.Unmarshal(text, &rows)
	*t = make(Table[K, V], len(rows))
	for _, r := range rows {
		(*t)[r.Key] = r.Value
	}
	return err
}
