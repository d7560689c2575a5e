package events

import (
	"encoding/json"
	"flag"
	"maps"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/invopop/jsonschema"
)

var update = flag.Bool("update", false, "write schema.json afresh")

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// schema describes every event: the envelope, and its data by its type.
func schema(t *testing.T) *jsonschema.Schema {
	r := jsonschema.Reflector{AllowAdditionalProperties: true, Anonymous: true, Mapper: func(field reflect.Type) *jsonschema.Schema {
		switch field {
		case reflect.TypeFor[Duration]():
			return &jsonschema.Schema{Type: "string", Examples: []any{"30m0s"}}
		case reflect.TypeFor[json.RawMessage]():
			return &jsonschema.Schema{Type: "object"}
		}
		return nil
	}}
	must(t, r.AddGoComments(reflect.TypeFor[Event]().PkgPath(), "./"))
	whole := r.Reflect(envelope{})
	whole.Title = "A Refit event"
	for _, name := range Types() {
		data := r.ReflectFromType(payloads[name])
		maps.Copy(whole.Definitions, data.Definitions)
		when, then := jsonschema.NewProperties(), jsonschema.NewProperties()
		when.Set("type", &jsonschema.Schema{Const: name})
		then.Set("data", &jsonschema.Schema{Ref: data.Ref})
		rule := &jsonschema.Schema{If: &jsonschema.Schema{Properties: when}, Then: &jsonschema.Schema{Properties: then}}
		whole.AllOf = append(whole.AllOf, rule)
	}
	// Go writes an empty list or map as null, where it does not leave it out.
	for _, definition := range whole.Definitions {
		for _, name := range definition.Required {
			if field, _ := definition.Properties.Get(name); field.Type == "array" || field.AdditionalProperties != nil {
				field.Type, field.Extras = "", map[string]any{"type": []string{field.Type, "null"}}
			}
		}
	}
	return whole
}

func TestTheSchemaIsThatOfTheTypes(t *testing.T) {
	want, err := json.MarshalIndent(schema(t), "", "  ")
	if must(t, err); *update {
		must(t, os.WriteFile("schema.json", append(want, '\n'), 0o644))
	}
	if got, err := os.ReadFile("schema.json"); err != nil || string(got) != string(want)+"\n" {
		t.Errorf("schema.json is out of date (%v): go test ./events -run Schema -update", err)
	}
}

func FuzzDecode(f *testing.F) {
	for _, name := range Types() {
		e := New("test", reflect.New(payloads[name]).Interface().(Payload))
		e.Node = "w-1"
		subject, _ := e.Subject()
		text, _ := e.MarshalJSON()
		f.Add(subject, text)
	}
	f.Fuzz(func(t *testing.T, subject string, text []byte) {
		e, err := Decode(subject, text)
		if err != nil {
			return
		}
		// What is taken in must fit in a journal, and read the same from there.
		once, err := e.MarshalJSON()
		must(t, err)
		again, err := Decode(subject, once)
		must(t, err)
		if twice, _ := again.MarshalJSON(); string(once) != string(twice) || strings.ContainsAny(subject, " *>\r\n") {
			t.Errorf("on %q, %s became %s", subject, once, twice)
		}
	})
}
