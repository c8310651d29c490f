package tcp

import (
	"errors"
	"strings"
	"testing"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/plugins"
)

// parse reads settings such as "ADDRESS=node0:9091" for rank 1 of 2.
func parse(pairs ...string) (options, error) {
	config := plugins.Config{Rank: 1, Size: 2, Settings: map[string]string{}}
	for _, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		config.Settings["COMMUNICATOR_"+name] = value
	}
	return parseOptions(config)
}

func TestBadSettingsAreRefusedWithTheirRemedy(t *testing.T) {
	const token = "openssl rand -hex 32"
	for given, want := range map[string]string{
		"":                                 "COMMUNICATOR_ADDRESS",
		"ADDRESS=node0":                    "host and port",
		"ADDRESS=node0:http":               "node0:9091",
		"ADDRESS=node0:70000":              "node0:9091",
		"ADDRESS=tcp://node0:9091":         "node0:9091",
		"ADDRESS=node0:9091":               token,
		"ADDRESS=node0:9091 TOKEN=hunter2": "at least 32 characters",
		"ADDRESS=node0:9091 TOKEN=hunter2 ENCRYPTION=off": "at least 32 characters",
		"ADDRESS=0.0.0.0:9091":                            token,
		"ADDRESS=[::1]:9091 LISTEN=::":                    token,
		"ADDRESS=[::1]:9091 ADVERTISE=10.0.0.1":           token,
		"ADDRESS=[::1]:9091 ADVERTISE=0.0.0.0":            "no rank can dial",
		"ADDRESS=[::1]:9091 PORTS=9200-9100":              "9100-9163",
		"ADDRESS=[::1]:9091 PORTS=0-5":                    "9100-9163",
	} {
		if _, err := parse(strings.Fields(given)...); !errors.Is(err, communicator.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want an error with %q", given, err, want)
		}
	}
}

func TestARankAdvertisesItsRouteToRankZero(t *testing.T) {
	for _, c := range []struct{ settings, source, want string }{
		{"ADDRESS=node0:9091", "10.0.0.7", "10.0.0.7:5000"},
		{"ADDRESS=[fd00::1]:9091", "fd00::7", "[fd00::7]:5000"},
		{"ADDRESS=127.0.0.1:9091", "127.0.0.1", "127.0.0.1:5000"},
		// On rank 0's host, that host's name can resolve to 127.0.1.1.
		{"ADDRESS=node0:9091", "127.0.0.1", ":5000"},
		{"ADDRESS=node0:9091 LISTEN=0.0.0.0", "10.0.0.7", "10.0.0.7:5000"},
		{"ADDRESS=node0:9091 LISTEN=10.1.0.7", "10.0.0.7", "10.1.0.7:5000"},
		{"ADDRESS=node0:9091 LISTEN=10.1.0.7 ADVERTISE=[fd00::9]", "10.0.0.7", "[fd00::9]:5000"},
		{"ADDRESS=node0:9091 ADVERTISE=gateway:6000", "10.0.0.7", "gateway:6000"},
		{"ADDRESS=node0:9091 ADVERTISE=:6000", "10.0.0.7", "10.0.0.7:6000"},
	} {
		o, err := parse(append(strings.Fields(c.settings), "TOKEN="+strings.Repeat("s", 32))...)
		if got := o.advertised(c.source, 5000).String(); err != nil || got != c.want {
			t.Errorf("%s from %s gave %s, error %v; want %s", c.settings, c.source, got, err, c.want)
		}
	}
}
