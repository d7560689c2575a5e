// Package audit reads the API servers' own record of mutating requests.
package audit

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Policy is the audit policy whose output Read understands. It leaves out
// Events and the cluster's own Lease renewals, which would drown the rest.
const Policy = `apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
omitManagedFields: true
rules:
- level: None
  verbs: [get, list, watch]
- level: None
  nonResourceURLs: ["*"]
- level: None
  users: [system:apiserver]
- level: None
  resources: [{group: "", resources: [events]}, {group: events.k8s.io}]
- level: None
  users: [simulated-kubelet, system:kube-controller-manager, system:kube-scheduler]
  resources: [{group: coordination.k8s.io}]
- level: RequestResponse
  resources: [{group: "", resources: [nodes, nodes/status]}]
- level: Request
  resources: [{group: "", resources: [pods/eviction]}, {group: apps, resources: [deployments, deployments/scale]}]
- level: Request
  verbs: [delete, deletecollection]
  resources: [{group: "", resources: [pods]}]
- level: Metadata
`

// Entry is one mutating request and its answer.
type Entry struct {
	Received    time.Time
	Time        time.Time // when the answer was complete
	User        string
	Verb        string
	Resource    string
	Subresource string
	Namespace   string
	Name        string
	Code        int
	UID         string // the precondition of an eviction or a pod's deletion
	DryRun      bool
	Request     json.RawMessage // for evictions, pod deletions, Nodes and Deployments
	Response    json.RawMessage // for Nodes: the object as the request left it
}

// Succeeded reports whether the request was accepted and was no dry run.
func (e Entry) Succeeded() bool { return e.Code/100 == 2 && !e.DryRun }

type event struct {
	RequestReceivedTimestamp time.Time
	StageTimestamp           time.Time
	RequestURI               string
	Verb                     string
	User                     struct{ Username string }
	ObjectRef                struct{ Resource, Subresource, Namespace, Name string }
	ResponseStatus           struct{ Code int }
	RequestObject            json.RawMessage
	ResponseObject           json.RawMessage
}

// Read merges audit log files, oldest answer first. The files may still be growing.
func Read(files ...string) ([]Entry, error) {
	var entries []Entry
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil {
			return nil, fmt.Errorf("reading the audit log: %w", err)
		}
		for line := range bytes.Lines(text) {
			if !bytes.HasSuffix(line, []byte("\n")) {
				break // still being written
			}
			entry, err := parse(line)
			if err != nil {
				return nil, fmt.Errorf("reading the audit log %s: %w", file, err)
			}
			entries = append(entries, entry)
		}
	}
	slices.SortStableFunc(entries, func(a, b Entry) int { return a.Time.Compare(b.Time) })
	return entries, nil
}

func parse(line []byte) (Entry, error) {
	var e event
	if err := json.Unmarshal(line, &e); err != nil {
		return Entry{}, err
	}
	uri, err := url.ParseRequestURI(e.RequestURI)
	if err != nil {
		return Entry{}, err
	}
	options, err := e.deleteOptions()
	entry := Entry{
		Received: e.RequestReceivedTimestamp, Time: e.StageTimestamp,
		User: e.User.Username, Verb: e.Verb, Code: e.ResponseStatus.Code,
		Resource: e.ObjectRef.Resource, Subresource: e.ObjectRef.Subresource,
		Namespace: e.ObjectRef.Namespace, Name: e.ObjectRef.Name,
		DryRun:  uri.Query().Has("dryRun") || len(options.DryRun) > 0,
		Request: e.RequestObject, Response: e.ResponseObject,
	}
	if options.Preconditions != nil && options.Preconditions.UID != nil {
		entry.UID = string(*options.Preconditions.UID)
	}
	return entry, err
}

func (e event) deleteOptions() (metav1.DeleteOptions, error) {
	var body struct{ DeleteOptions metav1.DeleteOptions }
	var err error
	switch {
	case len(e.RequestObject) == 0:
	case e.ObjectRef.Subresource == "eviction":
		err = json.Unmarshal(e.RequestObject, &body)
	case e.Verb == "delete":
		err = json.Unmarshal(e.RequestObject, &body.DeleteOptions)
	}
	return body.DeleteOptions, err
}
