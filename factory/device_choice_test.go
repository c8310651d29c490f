package factory

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/communicator/commtest"
)

func TestACardOfAnotherVersionIsNamed(t *testing.T) {
	comms := commtest.Memory(2)
	err := commtest.Each(2, func(rank int) error {
		defer comms[rank].Close()
		if rank == 1 {
			return communicator.Allgather(t.Context(), comms[1], bytes.Repeat(fmt.Appendf(nil, "%-1024s", `{"Version": 1}`), 2))
		}
		_, err := exchangeCards(t.Context(), comms[0], card{})
		if !errors.Is(err, communicator.ErrMismatch) || !strings.Contains(err.Error(), "rank 1 describes its GPU in format 1, and this rank reads format 2") {
			t.Errorf("got %v", err)
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}
