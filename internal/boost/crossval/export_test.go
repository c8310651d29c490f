package crossval

import "testing"

func SetFreeMemory(t *testing.T, bytes int64) {
	before := freeMemory
	freeMemory = func() int64 { return bytes }
	t.Cleanup(func() { freeMemory = before })
}

var Deal = deal
