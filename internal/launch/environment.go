package launch

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"

	"github.com/fedcomm/fedcomm/internal/settings"
)

// environments returns each rank's environment, having started a hub if the job needs one.
func (j *Job) environments() (environments [][]string, tearDown func(), err error) {
	kind := cmp.Or(j.Settings[settings.Type].Text, "federated")
	ours := []string{settings.Rank, settings.WorldSize}
	if kind == "federated" {
		ours = append(ours, settings.Address, settings.Roster, "COMMUNICATOR_KEY", "COMMUNICATOR_PARTIES")
	}
	for _, name := range ours {
		if value, ok := j.Settings[name]; ok {
			return nil, nil, fmt.Errorf("%s is set, but run makes a job of its own and sets that for each rank; remove it, or start the command without run", value.Source)
		}
	}

	var given []map[string]string
	if kind == "federated" {
		given, tearDown, err = j.federation()
	} else {
		given, err = j.mesh()
		tearDown = func() {}
	}
	if err != nil {
		return nil, nil, err
	}
	for rank, values := range given {
		values[settings.Type], values[settings.Rank], values[settings.WorldSize] = kind, strconv.Itoa(rank), strconv.Itoa(j.Ranks)
		values[settings.LocalRank] = values[settings.Rank] // parties do not compare hosts, yet each needs a GPU
		if _, ok := j.Settings[settings.LogLevel]; !ok && rank > 0 {
			values[settings.LogLevel] = "warn" // they would repeat rank 0
		}
		var environment []string
		for _, pair := range os.Environ() {
			// An alias that an argument has overruled would contradict the type set here.
			if !strings.HasPrefix(pair, "XGBOOST_COMMUNICATOR=") {
				environment = append(environment, pair)
			}
		}
		for name, value := range values {
			environment = append(environment, name+"="+value)
		}
		environments = append(environments, environment)
	}
	return environments, tearDown, nil
}

// mesh gives ranks that link to each other an address and a token, unless the user did.
func (j *Job) mesh() ([]map[string]string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("cannot find a free port for rank 0: %w; bring the loopback interface up", err)
	}
	address := cmp.Or(j.Settings[settings.Address].Text, listener.Addr().String())
	token := cmp.Or(j.Settings[settings.Token].Text, rand.Text()+rand.Text()) // long enough to leave loopback
	given := make([]map[string]string, j.Ranks)
	for rank := range given {
		given[rank] = map[string]string{settings.Address: address, settings.Token: token}
	}
	return given, listener.Close()
}
