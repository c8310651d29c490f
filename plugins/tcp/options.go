package tcp

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/settings"
	"github.com/fedcomm/fedcomm/plugins"
	"github.com/fedcomm/fedcomm/plugins/tcp/internal/handshake"
	"github.com/fedcomm/fedcomm/plugins/tcp/internal/link"
)

const (
	shortestToken = 32
	tokenRemedy   = "make a secret with `openssl rand -hex 32`, and set COMMUNICATOR_TOKEN to it on every rank"
)

type options struct {
	rank, size                 int
	host                       string
	job                        string
	security                   handshake.Security
	address, listen, advertise endpoint
	firstPort, lastPort        int // 0 lets the system choose
	sharedMemory               bool
	joinTimeout                time.Duration
}

// endpoint is an address, either part of which may be left out.
type endpoint struct {
	Host string
	Port int
}

func (e endpoint) String() string { return net.JoinHostPort(e.Host, strconv.Itoa(e.Port)) }

// loopback goes by what the user wrote. A machine's own name often resolves to a
// loopback address there, and yet is meant for other machines.
func (e endpoint) loopback() bool {
	ip, err := netip.ParseAddr(e.Host)
	return err == nil && ip.IsLoopback() || strings.EqualFold(e.Host, "localhost")
}

// everywhere reports whether e stands for all of a machine's addresses.
func (e endpoint) everywhere() bool {
	ip, err := netip.ParseAddr(e.Host)
	return e.Host == "" || err == nil && ip.IsUnspecified()
}

func parseOptions(config plugins.Config) (options, error) {
	given := config.Settings
	o := options{
		rank: config.Rank, size: config.Size, job: given["COMMUNICATOR_JOB"],
		sharedMemory: link.CanShare && given["COMMUNICATOR_SHARED_MEMORY"] != "off",
		joinTimeout:  cmp.Or(config.JoinTimeout, settings.ClusterJoinTimeout),
	}
	var errs [5]error
	o.host, errs[0] = os.Hostname()
	o.address, errs[1] = parseEndpoint(given, "COMMUNICATOR_ADDRESS")
	o.listen, errs[2] = parseEndpoint(given, "COMMUNICATOR_LISTEN")
	o.advertise, errs[3] = parseEndpoint(given, "COMMUNICATOR_ADVERTISE")
	o.firstPort, o.lastPort, errs[4] = parsePorts(given["COMMUNICATOR_PORTS"])
	if err := errors.Join(errs[:]...); err != nil {
		return o, err
	}
	switch {
	case o.size < 1 || o.size > communicator.MaxRanks:
		return o, communicator.Invalidf("tcp needs the number of ranks; set COMMUNICATOR_WORLD_SIZE, from 1 to %d, or start the job with `fedcomm run`", communicator.MaxRanks)
	case o.rank < 0 || o.rank >= o.size:
		return o, communicator.Invalidf("tcp needs this process's rank; set COMMUNICATOR_RANK, from 0 to %d", o.size-1)
	case o.size == 1:
	case o.address.Host == "" || o.address.Port == 0:
		return o, communicator.Invalidf("tcp needs the host and port where rank 0 listens; set COMMUNICATOR_ADDRESS on every rank, as in node0:9091")
	case o.advertise.Host != "" && o.advertise.everywhere():
		return o, communicator.Invalidf("no rank can dial COMMUNICATOR_ADVERTISE=%s; give one address of this machine", o.advertise.Host)
	}
	token, err := o.token(given[settings.Token])
	if err != nil {
		return o, err
	}
	o.security, err = handshake.NewSecurity(token, given[settings.Encryption] == "off")
	return o, err
}

// token returns the job's secret.
func (o options) token(given string) (string, error) {
	switch host := o.offLoopback(); {
	case o.size == 1:
		return given, nil
	case given == "" && host == "":
		return userToken(userTokenFile())
	default:
		return given, checkToken(given, host)
	}
}

// checkToken refuses a token that others could guess, if they can reach host.
// Whoever records one handshake can test guesses at leisure.
func checkToken(token, host string) error {
	length := utf8.RuneCountInString(token)
	switch {
	case host == "" || length >= shortestToken:
		return nil
	case length == 0:
		return communicator.Invalidf("%s is not a loopback address, so anyone who reaches it could join this job; %s", host, tokenRemedy)
	default:
		return communicator.Invalidf("%s is not a loopback address, so the token needs at least %d characters, or it could be guessed; %s", host, shortestToken, tokenRemedy)
	}
}

// offLoopback returns a host in the settings that other machines may reach, if there is one.
func (o options) offLoopback() string {
	for _, e := range []endpoint{o.address, o.listen, o.advertise} {
		if e.Host != "" && !e.loopback() {
			return e.Host
		}
	}
	return ""
}

// parseEndpoint reads HOST, HOST:PORT or :PORT.
func parseEndpoint(given map[string]string, name string) (endpoint, error) {
	text := given[name]
	bare := strings.TrimSuffix(strings.TrimPrefix(text, "["), "]")
	if _, err := netip.ParseAddr(bare); err == nil || !strings.Contains(text, ":") {
		return endpoint{Host: bare}, nil
	}
	host, portText, err := net.SplitHostPort(text)
	port, portErr := strconv.ParseUint(portText, 10, 16)
	if err != nil || portErr != nil {
		return endpoint{}, communicator.Invalidf("%s=%q is not an address; write it as node0:9091, 10.0.0.1:9091 or [fd00::1]:9091", name, text)
	}
	return endpoint{host, int(port)}, nil
}

// parsePorts reads FIRST-LAST, or one port.
func parsePorts(text string) (first, last int, err error) {
	if text == "" {
		return 0, 0, nil
	}
	from, to, isRange := strings.Cut(text, "-")
	if !isRange {
		to = from
	}
	low, lowErr := strconv.ParseUint(strings.TrimSpace(from), 10, 16)
	high, highErr := strconv.ParseUint(strings.TrimSpace(to), 10, 16)
	if lowErr != nil || highErr != nil || low == 0 || low > high {
		return 0, 0, communicator.Invalidf("COMMUNICATOR_PORTS=%q is not a range of ports from 1 to 65535; write it as 9100-9163", text)
	}
	return int(low), int(high), nil
}

// bind opens this rank's port. Source is the address by which it reached rank 0.
func (o options) bind(source string) (net.Listener, error) {
	at := o.listen
	if at.Host == "" && o.offLoopback() == "" {
		at.Host = source
	}
	if at.Port == 0 && o.rank == 0 {
		at.Port = o.address.Port
	}
	if at.Port != 0 || o.firstPort == 0 {
		listener, err := listen("tcp", at.String())
		if err != nil {
			return nil, fmt.Errorf("%w; free that port, or choose another address with COMMUNICATOR_ADDRESS or COMMUNICATOR_LISTEN", err)
		}
		return listener, nil
	}
	var err error
	for at.Port = o.firstPort; at.Port <= o.lastPort; at.Port++ {
		var listener net.Listener
		listener, err = listen("tcp", at.String())
		if err == nil {
			return listener, nil
		}
	}
	return nil, fmt.Errorf("no port in %d-%d is free (%w); widen COMMUNICATOR_PORTS to one port for each rank on a host", o.firstPort, o.lastPort, err)
}

// advertised returns where peers find a rank that listens on port. Its own name
// is of no use for that: only the route to rank 0 shows an address that works.
// An empty host stands for rank 0's, as each peer knows it.
func (o options) advertised(source string, port int) endpoint {
	at := endpoint{o.advertise.Host, cmp.Or(o.advertise.Port, port)}
	switch {
	case at.Host != "":
	case !o.listen.everywhere():
		at.Host = o.listen.Host
	case o.address.loopback() || !(endpoint{Host: source}).loopback():
		at.Host = source
	}
	return at
}
