package launch

import (
	"github.com/fedcomm/fedcomm/internal/launch/localhub"
	"github.com/fedcomm/fedcomm/plugins/federated/hub"
)

// federation starts a hub, and gives each rank a throwaway key.
func (j *Job) federation() (given []map[string]string, tearDown func(), err error) {
	federation, err := localhub.Start(j.Ranks, hub.Options{})
	if err != nil {
		return nil, nil, err
	}
	for rank := range j.Ranks {
		given = append(given, federation.Settings(rank))
	}
	return given, func() { _ = federation.Close() }, nil // the ranks' outcome is what counts
}
