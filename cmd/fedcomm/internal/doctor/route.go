package doctor

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/fedcomm/fedcomm/internal/federation/hubwire"
)

const diagnosisLimit = 5 * time.Second

func remedy(cause error, format string, args ...any) error {
	return fmt.Errorf("%w; %s", cause, fmt.Sprintf(format, args...))
}

// diagnose finds where the way to a hub that gave no answer is blocked, or returns
// nil if it is open now. It goes as a browser would, since what terminates TLS
// may refuse a party's TLS 1.3 or HTTP/2 before it shows a certificate. It hangs up
// on seeing one, and sends no request.
func diagnose(ctx context.Context, address string, proxy *url.URL) error {
	ctx, cancel := context.WithTimeout(ctx, diagnosisLimit)
	defer cancel()
	var connected, tunnelled atomic.Bool
	transport := &http.Transport{
		Proxy: http.ProxyURL(proxy),
		DialContext: func(_ context.Context, network, to string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, to)
			connected.Store(err == nil || errors.Is(err, syscall.ECONNRESET)) // a reset can overtake the news of success
			return conn, err
		},
		OnProxyConnectResponse: func(_ context.Context, _ *url.URL, _ *http.Request, response *http.Response) error {
			tunnelled.Store(response.StatusCode == http.StatusOK)
			if !tunnelled.Load() {
				return proxyRefusal(response.StatusCode)
			}
			return nil
		},
		TLSClientConfig: &tls.Config{InsecureSkipVerify: true, VerifyConnection: func(state tls.ConnectionState) error {
			return &hubwire.WrongKeyError{Certificate: state.PeerCertificates[0]}
		}},
	}
	defer transport.CloseIdleConnections()
	_, err := transport.RoundTrip((&http.Request{URL: &url.URL{Scheme: "https", Host: address}, Header: http.Header{}}).WithContext(ctx))

	if shown, ok := errors.AsType[*hubwire.WrongKeyError](err); ok {
		if shown.Intercepted() {
			return terminated(address, shown.Certificate, proxy)
		}
		return nil
	}
	if status, ok := errors.AsType[proxyRefusal](err); ok {
		return remedy(fmt.Errorf("the proxy %s answers a request for %s with %w", proxy.Host, address, status), "%s", status.advice(address))
	}
	_, unknownName := errors.AsType[*net.DNSError](err)
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	switch {
	case proxy != nil && !tunnelled.Load():
		return fmt.Errorf("cannot get through the proxy %s (%w); correct HTTPS_PROXY, or add the hub's name to NO_PROXY", proxy.Host, err)
	case unknownName:
		return fmt.Errorf("cannot look up the hub's name (%w); check the address, or set HTTPS_PROXY if only a proxy reaches the outside", err)
	case errors.Is(err, syscall.ECONNREFUSED):
		return fmt.Errorf("nothing listens at %s; ask the operator to start the hub, and to check its port and --listen", address)
	case !connected.Load():
		return fmt.Errorf("cannot connect to %s (%w), as when a firewall drops the packets; have outbound TCP to that port allowed here and inbound at the hub, or set HTTPS_PROXY", address, err)
	case notTLS:
		return fmt.Errorf("what answers at %s does not speak TLS, so it is not a hub; check the port (--status is another), and have any load balancer forward plain TCP", address)
	default:
		return fmt.Errorf("%s takes the connection but does not finish TLS (%w); check that the hub runs behind its load balancer, and that no firewall filters TLS on that port", address, err)
	}
}

// terminated explains an ordinary certificate where the hub's key should be.
func terminated(address string, certificate *x509.Certificate, proxy *url.URL) error {
	advice := "if the address is right, have the hub's load balancer pass plain TCP through, or have the hub exempted from TLS inspection at this site"
	if proxy != nil {
		advice = fmt.Sprintf("have the proxy %s exempt the hub from TLS inspection, and any load balancer at the hub pass plain TCP through", proxy.Host)
	}
	return fmt.Errorf("a proxy, load balancer or web server terminates TLS at %s: it shows a certificate issued by %q, and pinned keys cannot pass it; %s",
		address, certificate.Issuer, advice)
}

// proxyRefusal is the status of a proxy's answer to CONNECT.
type proxyRefusal int

func (s proxyRefusal) Error() string { return fmt.Sprint(int(s), " ", http.StatusText(int(s))) }

func (s proxyRefusal) advice(address string) string {
	switch {
	case s >= 500:
		return "it cannot reach the hub, so check the address and that the hub is running"
	default:
		return "ask the proxy's owner to allow CONNECT to " + address + ", or move the hub to port 443, which most proxies allow"
	}
}
