package federated_test

import (
	"context"
	"testing"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/communicator/commtest"
	"github.com/fedcomm/fedcomm/factory"
	"github.com/fedcomm/fedcomm/internal/testenv"
	"github.com/fedcomm/fedcomm/internal/throwaway"
	"github.com/fedcomm/fedcomm/plugins/federated/hub"
)

func TestConformance(t *testing.T) {
	for _, mode := range []string{"on", "off"} {
		t.Run("masks "+mode, func(t *testing.T) {
			t.Parallel()
			testenv.Conform(t, func(ctx context.Context, size int, options communicator.Options) ([]commtest.Member, error) {
				federation, err := throwaway.Start(size, hub.Options{})
				if err != nil {
					return nil, err
				}
				t.Cleanup(func() { _ = federation.Close() })
				members := make([]commtest.Member, size)
				return members, commtest.Each(size, func(rank int) (err error) {
					settings := federation.Settings(rank)
					if settings["secure_aggregation"] = mode; options.Timeout > 0 {
						settings["timeout"] = options.Timeout.String()
					}
					members[rank].Comm, err = factory.New(ctx, factory.WithSettings(settings), factory.WithLogger(options.Logger))
					return err
				})
			})
		})
	}
}
