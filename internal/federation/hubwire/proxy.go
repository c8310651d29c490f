package hubwire

import (
	"bufio"
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"

	"github.com/fedcomm/fedcomm/communicator"
)

// Proxy returns the proxy on the way to address, or nil for none.
//
// A party speaks plain HTTP to a proxy, login included.
// So any other kind is refused before anything is dialled.
func Proxy(address string) (*url.URL, error) {
	proxy, err := http.ProxyFromEnvironment(&http.Request{URL: &url.URL{Scheme: "https", Host: address}})
	if err != nil || proxy != nil && proxy.Scheme != "http" {
		// The variable's value may hold a password, and so is not quoted.
		return nil, communicator.Errorf(communicator.ErrInvalid, communicator.NoRank,
			"HTTPS_PROXY is not a plain HTTP proxy, the only kind that works; write it as http://HOST:PORT, or add the hub's name to NO_PROXY")
	}
	if proxy == nil || proxy.Port() != "" {
		return proxy, nil
	}
	withPort := *proxy
	withPort.Host = net.JoinHostPort(proxy.Hostname(), "443")
	return &withPort, nil
}

// connect opens a TCP connection to address, or a tunnel to it through the proxy.
func connect(ctx context.Context, address string) (net.Conn, error) {
	proxy, err := Proxy(address)
	if err != nil {
		return nil, err
	}
	first := address
	if proxy != nil {
		first = proxy.Host
	}
	raw, err := new(net.Dialer).DialContext(ctx, "tcp", first)
	if err != nil {
		return nil, unreachable(ctx, address, err)
	}
	if proxy == nil {
		return raw, nil
	}
	if err := tunnel(ctx, raw, address, proxy.User); err != nil {
		_ = raw.Close()
		return nil, err
	}
	return raw, nil
}

// maxProxyAnswer bounds the head of a proxy's answer.
const maxProxyAnswer = 64 << 10

// tunnel asks a proxy to connect. The hub says nothing until it is spoken to, so only the answer can be read.
func tunnel(ctx context.Context, proxy net.Conn, address string, login *url.Userinfo) error {
	defer context.AfterFunc(ctx, func() { _ = proxy.Close() })()
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Host: address}, Header: http.Header{"User-Agent": {"fedcomm"}}}
	if login != nil {
		password, _ := login.Password()
		request.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(login.Username()+":"+password)))
	}
	if err := request.Write(proxy); err != nil {
		return unreachable(ctx, address, fmt.Errorf("cannot write to the proxy: %w", err))
	}
	answer, err := http.ReadResponse(bufio.NewReader(io.LimitReader(proxy, maxProxyAnswer)), request) //nolint:bodyclose // closing it would read from the tunnel
	switch {
	case err != nil:
		return unreachable(ctx, address, fmt.Errorf("cannot read the proxy's answer: %w", err))
	case answer.StatusCode == http.StatusProxyAuthRequired:
		// Trying again would not help, and could lock the account.
		return communicator.Invalidf("the proxy wants a login for the way to %s (407); put a valid login in HTTPS_PROXY, as in http://USER:PASSWORD@HOST:PORT (only Basic authentication works)", address)
	case answer.StatusCode/100 != 2:
		return unreachable(ctx, address, fmt.Errorf("the proxy answered %d %s", answer.StatusCode, http.StatusText(answer.StatusCode)))
	}
	return nil
}
