package communicator_test

import (
	"fmt"
	"reflect"
	"testing"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/communicator/commtest"
)

func TestRanksOfOneProcessShareAHost(t *testing.T) {
	comms := commtest.Memory(3)
	err := commtest.Each(len(comms), func(rank int) error {
		defer comms[rank].Close()
		got, err := comms[rank].Topology(t.Context())
		want := communicator.Topology{LocalRank: rank, LocalSize: 3, Hosts: []int{0, 0, 0}, Leaders: []int{0}}
		if err == nil && !reflect.DeepEqual(got, want) {
			return fmt.Errorf("got %+v, want %+v", got, want)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}
