package liveness

import (
	"errors"
	"slices"
	"testing"
)

func TestARankThatHasJustTimedOutPassesTheBlameOn(t *testing.T) {
	// Rank 2 waits for rank 0, which waited for rank 1, which never made the call.
	type letter struct {
		from, to int
		message  Message
	}
	post, monitors := make(chan letter, 16), make([]*Monitor, 3)
	for rank := range monitors {
		send := func(to int, m Message) { post <- letter{rank, to, m} }
		monitors[rank] = New(t.Context(), rank, send, func(c Cause) error { return errors.New(c.Message) })
	}
	go func() {
		for {
			select {
			case l := <-post:
				monitors[l.to].Handle(l.from, l.message)
			case <-t.Context().Done():
				return
			}
		}
	}()
	for rank, awaited := range map[int]int{2: 0, 0: 1} {
		if err := monitors[rank].Begin(t.Context()); err != nil {
			t.Fatal(err)
		}
		monitors[rank].Await(awaited)
	}
	monitors[0].cancel(errors.New("timed out"))
	monitors[0].Await(Nobody)
	monitors[0].Finish(false)
	for _, rank := range []int{2, 0} {
		if got := monitors[rank].Missing(t.Context()); !slices.Equal(got, []int{1}) {
			t.Errorf("rank %d blames %v, want rank 1", rank, got)
		}
	}
}
