package communicator_test

import (
	"fmt"
	"testing"

	"github.com/fedcomm/fedcomm/communicator"
)

// Ranks of different releases share a job only while these values stay as they are.
func TestHeadersAndGroupIDsNeverChange(t *testing.T) {
	call := communicator.Call{Number: 7, Kind: communicator.KindReduceScatter, Type: communicator.Float64, Operator: communicator.Max, Length: 5, Counts: []int{2, 3}}
	if got, want := fmt.Sprintf("%x", [32]byte(call.Header())), "07000000000000000500000000000000eb4db335680f6af300000000040c0300"; got != want {
		t.Errorf("the header is %s, but was %s", got, want)
	}
	world := communicator.Local()
	defer world.Close()
	for _, want := range []uint64{0xe6d30e9020c9e71a, 0xb663d965180985d6} {
		group, err := world.Group(t.Context(), "étude", []int{0})
		if err != nil {
			t.Fatal(err)
		}
		if got := group.Membership().ID; got != want {
			t.Errorf("the group's id is %#x, but was %#x", got, want)
		}
	}
}
