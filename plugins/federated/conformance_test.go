package federated_test

import (
	"context"
	"maps"
	"testing"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/communicator/commtest"
	"github.com/fedcomm/fedcomm/factory"
	"github.com/fedcomm/fedcomm/internal/launch/localhub"
	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
	"github.com/fedcomm/fedcomm/plugins/federated/hub"
)

func TestConformance(t *testing.T) {
	for name, more := range map[string]map[string]string{
		"masks on": {}, "masks off": {"secure_aggregation": "off"}, "no shared memory": {"plugin_channel": "grpc"},
	} {
		t.Run(name, func(t *testing.T) {
			if len(more) > 0 {
				testenv.Slow(t)
			}
			t.Parallel()
			testenv.Conform(t, func(ctx context.Context, size int, options communicator.Options) ([]commtest.Member, error) {
				federation, err := localhub.Start(size, hub.Options{})
				if err != nil {
					return nil, err
				}
				t.Cleanup(func() { _ = federation.Close() })
				members := make([]commtest.Member, size)
				return members, commtest.Each(size, func(rank int) (err error) {
					settings := federation.Settings(rank)
					maps.Copy(settings, more)
					if options.Timeout > 0 {
						settings["timeout"] = options.Timeout.String()
					}
					members[rank].Comm, err = factory.New(ctx, factory.WithSettings(settings), factory.WithLogger(options.Logger))
					return err
				})
			})
		})
	}
}
