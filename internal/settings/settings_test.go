package settings

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"strings"
	"testing"

	"github.com/fedcomm/fedcomm/communicator"
)

func TestResolve(t *testing.T) {
	for name, c := range map[string]struct {
		env, args string
		explicit  map[string]string
		want      map[string]string
	}{
		"an argument beats a variable": {
			env: "COMMUNICATOR=federated COMMUNICATOR_RANK=1 HOME=/x", args: "--depth 3 rank=9 Communicator=TCP",
			want: map[string]string{Type: "tcp", Rank: "1"},
		},
		"an option beats an argument": {
			args: "communicator_rank=1 communicator=a", explicit: map[string]string{"rank": "2", "COMMUNICATOR": "b"},
			want: map[string]string{Type: "b", Rank: "2"},
		},
		"XGBoost's names": {
			env: "XGBOOST_COMMUNICATOR=rabit COMMUNICATOR=tcp FEDERATED_SERVER_ADDRESS=h:1 COMMUNICATOR_RANK=0", args: "federated_rank=1 federated_world_size=2",
			want: map[string]string{Type: "tcp", Address: "h:1", Rank: "1", WorldSize: "2"},
		},
		"an overruled bad value does not count": {env: "COMMUNICATOR_RANK=x", args: "communicator_rank=1", want: map[string]string{Rank: "1"}},
		"empty unsets":                          {env: "COMMUNICATOR=tcp COMMUNICATOR_RANK=", args: "communicator=", want: map[string]string{}},
		"the last argument wins":                {args: "communicator=a communicator=b", want: map[string]string{Type: "b"}},
		"one spelling": {
			env:  "COMMUNICATOR_TIMEOUT=90 COMMUNICATOR_JOIN_TIMEOUT=1.5h COMMUNICATOR_IN_PROCESS=True COMMUNICATOR_TOKEN=a=B",
			want: map[string]string{Timeout: "1m30s", JoinTimeout: "1h30m0s", InProcess: "on", Token: "a=B"},
		},
		"a plugin's own settings": {
			env:  "COMMUNICATOR=my-net COMMUNICATOR_MY_NET_MTU=9000",
			want: map[string]string{Type: "my-net", "COMMUNICATOR_MY_NET_MTU": "9000"},
		},
		"certificates beside a roster": {env: "FEDERATED_CLIENT_KEY_PATH=k COMMUNICATOR_ROSTER=r", want: map[string]string{Roster: "r"}},
	} {
		got, err := Resolve(Sources{Environment: strings.Fields(c.env), Args: strings.Fields(c.args), Explicit: c.explicit})
		if err != nil || !maps.Equal(got.Texts(), c.want) {
			t.Errorf("%s: got %v, %v", name, got.Texts(), err)
		}
	}
}

func TestMistakesNameTheirSourceAndRemedy(t *testing.T) {
	for given, words := range map[string][]string{
		"communicator_worldsize=2":                      {"argument communicator_worldsize", "did you mean COMMUNICATOR_WORLD_SIZE?"},
		"communicator=tcp communicator_tcp_ports=1-2":   {"did you mean COMMUNICATOR_PORTS?"},
		"communicator_rank=two":                         {`"two"`, "whole number"},
		"communicator_world_size=0":                     {"from 1 to"},
		"communicator_rank=2 communicator_world_size=2": {"count from 0"},
		"communicator_timeout=0":                        {"such as 90"},
		"communicator_timeout=NaN":                      {"such as 90"},
		"communicator_secure_aggregation=of":            {"on or off"},
		"communicator=../evil":                          {PluginPath},
		"communicator_plugin_sha256=abc":                {"64 hexadecimal"},
		"communicator_rank=1 federated_rank=2":          {"communicator_rank", "federated_rank", "remove one"},
		"federated_server_cert_path=ca.pem":             {"federated_server_cert_path", "fedcomm keygen", "COMMUNICATOR_ROSTER"},
	} {
		_, err := Resolve(Sources{Args: strings.Fields(given)})
		for _, word := range words {
			if !errors.Is(err, communicator.ErrInvalid) || !strings.Contains(err.Error(), word) {
				t.Errorf("%s: want %q, got %v", given, word, err)
			}
		}
	}
}

var update = flag.Bool("update", false, "rewrite the table in docs/settings.md")

func TestReferencePage(t *testing.T) {
	const path, heading = "../../docs/settings.md", "| Setting | Meaning |\n|---|---|\n"
	page, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	before, rest, _ := strings.Cut(string(page), heading)
	_, after, _ := strings.Cut(rest, "\n\n")
	want := before + heading
	for _, s := range Table {
		alias := ""
		if s.Alias != "" {
			alias = fmt.Sprintf(" Alias: `%s`.", s.Alias)
		}
		want += fmt.Sprintf("| `%s` | %s%s |\n", s.Name, s.Meaning, alias)
	}
	want += "\n" + after
	if *update {
		err = os.WriteFile(path, []byte(want), 0o644)
	} else if string(page) != want {
		err = errors.New("docs/settings.md differs from the table; run `make generate`")
	}
	if err != nil {
		t.Fatal(err)
	}
}
