package federated_test

import (
	"fmt"
	"testing"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/communicator/commtest"
)

// BenchmarkAllreduce runs the parties and the hub in one process, so that one profile shows them all.
func BenchmarkAllreduce(b *testing.B) {
	for _, masks := range []string{"off", "on"} {
		for _, t := range []communicator.Type{communicator.Int64, communicator.Float64} {
			for _, size := range []int{8, 16 << 20} {
				b.Run(fmt.Sprintf("masks=%s/%v/%d", masks, t, size), func(b *testing.B) {
					comms := join(b, start(b, 2), "secure_aggregation", masks)
					b.SetBytes(int64(size))
					b.ResetTimer()
					must(b, commtest.Each(len(comms), func(rank int) (err error) {
						buf := make([]byte, size)
						for i := 0; i < b.N && err == nil; i++ {
							err = comms[rank].Do(b.Context(), communicator.Call{Kind: communicator.KindAllreduce, Type: t, Operator: communicator.Sum}, buf)
						}
						return err
					}))
				})
			}
		}
	}
}
