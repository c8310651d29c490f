package tcp_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/communicator/commtest"
	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
	"github.com/fedcomm/fedcomm/plugins"
	"github.com/fedcomm/fedcomm/plugins/internal/keyvalue"
	"github.com/fedcomm/fedcomm/plugins/tcp"
)

func TestEachRunOfAJobHasAStoreOfItsOwn(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	address := testenv.FreeAddress(t, "127.0.0.1")
	for run := range 2 {
		err := commtest.Each(3, func(rank int) error {
			backend, err := tcp.New(t.Context(), plugins.Config{Rank: rank, Size: 3, Settings: settings{"COMMUNICATOR_ADDRESS": address}})
			if err != nil {
				return err
			}
			c, err := communicator.New(t.Context(), backend, communicator.Options{})
			if err != nil {
				return err
			}
			return errors.Join(useStore(t.Context(), c, backend.(keyvalue.Store), fmt.Sprint("run ", run)), c.Barrier(t.Context()), c.Close())
		})
		if err != nil {
			t.Fatal(err)
		}
	}
}

func useStore(ctx context.Context, c *communicator.Comm, store keyvalue.Store, value string) error {
	brief, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
	defer cancel()
	if stale, err := store.Get(brief, "id"); !errors.Is(err, context.DeadlineExceeded) {
		return errors.Join(fmt.Errorf("a key that is not set gave %q", stale), err)
	}
	if store.Set(ctx, "large", make([]byte, keyvalue.MaxEntry)) == nil {
		return errors.New("an entry past the limit was stored")
	}
	if err := c.Barrier(ctx); err != nil {
		return err
	}
	if c.Rank() == 2 {
		time.Sleep(50 * time.Millisecond) // so that the others wait
		if err := store.Set(ctx, "id", []byte(value)); err != nil {
			return err
		}
	}
	got, err := store.Get(ctx, "id")
	if err == nil && string(got) != value {
		return fmt.Errorf("got %q, want %q", got, value)
	}
	return err
}
