package hubwire

import (
	"net"
	"net/http"
	"net/url"

	"github.com/fedcomm/fedcomm/communicator"
)

// Proxy returns the proxy that gRPC will take to address, or nil for none.
//
// gRPC ignores a proxy's scheme and always speaks plain HTTP to it, login included.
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
	withPort.Host = net.JoinHostPort(proxy.Hostname(), "443") // gRPC's default, where Go's own is 80
	return &withPort, nil
}
