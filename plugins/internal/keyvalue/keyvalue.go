// Package keyvalue is the small store that rank 0 keeps for a job.
package keyvalue

import (
	"context"
	"fmt"
	"slices"

	"github.com/fedcomm/fedcomm/internal/sys/wait"
)

const (
	// MaxEntry is the most bytes in one key and its value.
	MaxEntry = 64 << 10
	maxTotal = 64 << 20
)

// Store is a job's store, as any rank sees it. The tcp backend is one.
type Store interface {
	// Set gives key a value, in place of any that it had.
	Set(ctx context.Context, key string, value []byte) error
	// Get waits until key has a value, for as long as ctx allows.
	Get(ctx context.Context, key string) ([]byte, error)
}

// Table is a Store in this process. The zero value is empty.
type Table struct {
	mu     wait.Cond
	values map[string][]byte
	total  int
}

// Check returns an error if an entry is too long for a store.
func Check(key string, value []byte) error {
	if n := len(key) + len(value); n > MaxEntry {
		return fmt.Errorf("a key and value of %d bytes are past the store's limit of %d; send large data as a message", n, MaxEntry)
	}
	return nil
}

// Set implements [Store].
func (t *Table) Set(_ context.Context, key string, value []byte) error {
	if err := Check(key, value); err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	total := t.total + len(key) + len(value)
	if old, ok := t.values[key]; ok {
		total -= len(key) + len(old)
	}
	if total > maxTotal {
		return fmt.Errorf("the store is full, at %d MiB; send large data as a message", maxTotal>>20)
	}
	if t.values == nil {
		t.values = map[string][]byte{}
	}
	t.values[key], t.total = slices.Clone(value), total
	t.mu.Notify()
	return nil
}

// Get implements [Store].
func (t *Table) Get(ctx context.Context, key string) ([]byte, error) {
	var value []byte
	found := t.mu.Await(ctx, func() (ok bool) {
		value, ok = t.values[key]
		return ok
	})
	if !found {
		return nil, context.Cause(ctx)
	}
	return slices.Clone(value), nil
}
