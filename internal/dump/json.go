package dump

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"unicode"

	"github.com/go-json-experiment/json/jsontext"
)

// lenient accepts what encoding/json does.
var lenient = []jsontext.Options{jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)}

// splitJSON reads objects, and arrays of them, one after another. It skips comments and prompts between them.
func splitJSON(text []byte) (documents []document, err error) {
	text = bytes.TrimRightFunc(text, unicode.IsSpace)
	for rest := bytes.TrimSpace(text); len(rest) > 0; rest = bytes.TrimSpace(rest) {
		if line := firstLine(rest); rest[0] != '{' && (rest[0] == '#' || isTerminalNoise(line)) {
			rest = rest[len(line):]
			continue
		}
		r := jsonReader{dec: jsontext.NewDecoder(bytes.NewBuffer(rest), lenient...)}
		switch rest[0] {
		case '{':
			documents = append(documents, r.document())
		case '[':
			documents = append(documents, r.documents()...)
		default:
			r.err = &jsontext.SyntacticError{Err: errors.New("it starts no object or array")}
		}
		if errors.Is(r.err, io.ErrUnexpectedEOF) {
			return nil, cutOff("in the middle of its JSON")
		}
		if syntax, is := errors.AsType[*jsontext.SyntacticError](r.err); is {
			rest = rest[syntax.ByteOffset:]
			line := bytes.Count(text[:len(text)-len(rest)], []byte("\n")) + 1
			near := bytes.TrimSpace(firstLine(rest))
			return nil, fmt.Errorf("line %d is not valid JSON at %.20q (%w): %s", line, near, syntax.Err, takeAgain)
		}
		if r.err != nil {
			return nil, r.err
		}
		rest = rest[r.dec.InputOffset():]
	}
	return documents, nil
}

// jsonReader stops reading at its first error, which ends every loop. Its encoders fail only on what the decoder has refused already.
type jsonReader struct {
	dec *jsontext.Decoder
	err error
}

func (r *jsonReader) token() (token jsontext.Token) {
	if r.err == nil {
		token, r.err = r.dec.ReadToken()
	}
	return token
}

func (r *jsonReader) value() (value jsontext.Value) {
	if r.err == nil {
		value, r.err = r.dec.ReadValue()
	}
	return value
}

func (r *jsonReader) before(closing jsontext.Kind) bool {
	return r.err == nil && r.dec.PeekKind() != closing
}

// documents reads an array. It skips what is not an object, since any kind may have a field that is called items.
func (r *jsonReader) documents() (all []document) {
	for r.token(); r.before(']'); {
		if r.dec.PeekKind() == '{' {
			all = append(all, r.document())
		} else {
			r.value()
		}
	}
	r.token()
	return all
}

func (r *jsonReader) document() (d document) {
	body := bytes.NewBuffer(make([]byte, 0, 2048))
	enc := jsontext.NewEncoder(body, lenient...)
	for _ = enc.WriteToken(r.token()); r.before('}'); {
		switch name, next := r.token().String(), r.dec.PeekKind(); {
		case name == "items" && next == '[':
			d.hasItems, d.items = true, append(d.items, r.documents()...)
		case name == "kind" && next == '"':
			d.Kind = r.token().String()
		case name == "apiVersion" && next == '"':
			d.APIVersion = r.token().String()
		default:
			r.copyMember(enc, name, bulk)
		}
	}
	_ = enc.WriteToken(r.token())
	d.body = body.Bytes()
	return d
}

func (r *jsonReader) copyMember(enc *jsontext.Encoder, name string, without fields) {
	if inner, listed := without[name]; listed && inner == nil {
		r.value()
	} else {
		_ = enc.WriteToken(jsontext.String(name))
		r.copyValue(enc, inner)
	}
}

func (r *jsonReader) copyValue(enc *jsontext.Encoder, without fields) {
	switch kind := r.dec.PeekKind(); {
	case without != nil && kind == '[':
		for _ = enc.WriteToken(r.token()); r.before(']'); {
			r.copyValue(enc, without)
		}
		_ = enc.WriteToken(r.token())
	case without != nil && kind == '{':
		for _ = enc.WriteToken(r.token()); r.before('}'); {
			r.copyMember(enc, r.token().String(), without)
		}
		_ = enc.WriteToken(r.token())
	default:
		_ = enc.WriteValue(r.value())
	}
}

// fields says, by name, what to leave out of an object, or out of each object of an array.
// A name that maps to nil is left out whole. A name that is absent is kept whole.
type fields map[string]fields

var bulkOfContainer = fields{
	"args": nil, "command": nil, "env": nil, "envFrom": nil, "lifecycle": nil, "livenessProbe": nil, "readinessProbe": nil,
	"securityContext": nil, "startupProbe": nil, "volumeMounts": nil,
}

var bulkOfContainerStatus = fields{"containerID": nil, "imageID": nil, "lastState": nil, "user": nil, "volumeMounts": nil}

// bulk is most of a dump's bytes, and nothing that [cluster.Trim] reads, in any kind.
// Dropping it before decoding is what makes reading fast.
var bulk = fields{
	"data": nil, "binaryData": nil,
	"metadata": {
		"managedFields": nil, "creationTimestamp": nil,
		"annotations": {"kubectl.kubernetes.io/last-applied-configuration": nil},
	},
	"spec": {
		"template": nil, "volumeClaimTemplates": nil, "versions": nil, "securityContext": nil,
		"containers": bulkOfContainer, "initContainers": bulkOfContainer,
		"volumes": {"projected": nil, "configMap": nil, "secret": nil, "downwardAPI": nil},
	},
	"status": {
		"images": nil, "addresses": nil, "capacity": nil, "daemonEndpoints": nil, "runtimeHandlers": nil,
		"volumesAttached": nil, "volumesInUse": nil, "hostIPs": nil, "podIPs": nil,
		"conditions":        {"lastHeartbeatTime": nil, "lastProbeTime": nil, "lastTransitionTime": nil},
		"containerStatuses": bulkOfContainerStatus, "initContainerStatuses": bulkOfContainerStatus,
	},
}
