package launch

import "errors"

// federation starts a hub, and gives each rank a throwaway key.
func (j *Job) federation() (given []map[string]string, tearDown func(), err error) {
	return nil, nil, errors.New("the federated plugin is not linked into this program; set COMMUNICATOR")
}
