package factory

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/communicator/commtest"
	"github.com/fedcomm/fedcomm/internal/sys/terminal"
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

// Whatever another rank says of its GPU, this one chooses a transport or refuses, in text that is safe to print.
func FuzzCard(f *testing.F) {
	f.Add([]byte(`{"Version": 2, "UUID": "GPU-1", "Name": "A\u001b[2J", "NCCL": "2.21", "Streams": 4}`))
	f.Add([]byte(`{"Version": 2, "Ordinal": -1, "Problem": "no \u001b[2J driver", "Invalid": true}`))
	f.Add([]byte(`{"Version": 2, "UUID": "GPU-1", "NoNCCL": "no \u001b[2J library"}`))
	f.Add([]byte(`{"Version": 2, "Encrypted": true, "Machine": "other"}`))
	f.Fuzz(func(t *testing.T, theirs []byte) {
		comms := commtest.Memory(2)
		var shown string
		err := commtest.Each(2, func(rank int) error {
			comm := comms[rank]
			defer comm.Close()
			if rank == 1 {
				all := bytes.Repeat([]byte{' '}, 2*cardSize)
				copy(all[cardSize:], theirs)
				return communicator.Allgather(t.Context(), comm, all)
			}
			cards, err := exchangeCards(t.Context(), comm, card{NCCL: "2.21"})
			if err != nil {
				shown = err.Error()
				return nil
			}
			devices := newDeviceMap(cards, []int{0, 1})
			transport, reason, err := choose(comm, cards, devices)
			if (transport == "") == (err == nil) {
				t.Errorf("got the transport %q with the error %v", transport, err)
			}
			shown = fmt.Sprint(devices, reason, err)
			return nil
		})
		if err != nil {
			t.Fatal(err)
		}
		if shown != terminal.Printable(shown) {
			t.Errorf("the rank would print %q", shown)
		}
	})
}
