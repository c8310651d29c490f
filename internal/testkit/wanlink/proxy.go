package wanlink

import (
	"encoding/base64"
	"io"
	"net"
	"net/http"
	"sync"
)

// Proxy is the handler of an HTTP proxy that only tunnels, and only to the places that it lists.
type Proxy struct {
	Routes map[string]string // from the HOST:PORT of a CONNECT line to the address to dial
	Login  string            // the USER:PASSWORD to demand, if any

	mu        sync.Mutex
	requested []string
}

// Requested returns the target of each request so far.
func (p *Proxy) Requested() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.requested
}

func (p *Proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	p.mu.Lock()
	p.requested = append(p.requested, r.RequestURI)
	p.mu.Unlock()
	if p.Login != "" && r.Header.Get("Proxy-Authorization") != "Basic "+base64.StdEncoding.EncodeToString([]byte(p.Login)) {
		w.WriteHeader(http.StatusProxyAuthRequired)
		return
	}
	target, allowed := p.Routes[r.RequestURI]
	if !allowed || r.Method != http.MethodConnect {
		w.WriteHeader(http.StatusForbidden)
		return
	}
	server, err := net.Dial("tcp", target)
	if err != nil {
		w.WriteHeader(http.StatusBadGateway)
		return
	}
	defer server.Close()
	client, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer client.Close()
	// Whichever end fails, both are closed.
	_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
	go func() { _, _ = io.Copy(server, buffered); _ = server.Close() }()
	_, _ = io.Copy(client, server)
}
