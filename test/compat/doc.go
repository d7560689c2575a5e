// Package compat holds a sample of each format that Refit stores, and the tests that every later release must read it.
//
// A sample is never changed or removed once it is released. A new version of a format gets a new one beside it:
// go test ./test/compat -write makes those that are missing. The agent's journal and the saved plan
// have their samples beside their own tests.
package compat
