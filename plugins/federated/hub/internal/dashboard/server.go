// Package dashboard shows a hub to its operator: a live page, Prometheus metrics and
// health checks, on a port of their own. It only reads the hub's snapshots.
package dashboard

import (
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/net/netutil"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/fedcomm/fedcomm/plugins/federated/hub/status"
)

//go:embed page
var embedded embed.FS

const (
	// maxConnections keeps onlookers from using up the descriptors that parties need.
	maxConnections = 128
	// policy forbids inline and outside code, as a second guard against text that parties chose.
	policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; frame-ancestors 'none'"
)

// Server is a running status server.
type Server struct {
	http.Server
}

// Start listens on address and serves until Close. Addr is the address that it got.
func Start(address string, snapshot func() status.Snapshot, log hclog.Logger) (*Server, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("cannot serve the status page: %w; give --status a free HOST:PORT, such as 127.0.0.1:9092", err)
	}
	s := &Server{http.Server{
		Addr: listener.Addr().String(), Handler: handler(snapshot), Protocols: new(http.Protocols),
		ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second, IdleTimeout: time.Minute, MaxHeaderBytes: 64 << 10,
		ErrorLog: log.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Debug}),
	}}
	s.Protocols.SetHTTP1(true)
	s.Protocols.SetUnencryptedHTTP2(true) // for gRPC health probes
	log.Info("serving the status page", "url", "http://"+s.Addr)
	if !listener.Addr().(*net.TCPAddr).IP.IsLoopback() {
		log.Warn("the status page has no login: whoever reaches it sees the names and addresses of parties and jobs")
	}
	go func() {
		if err := s.Serve(netutil.LimitListener(listener, maxConnections)); !errors.Is(err, http.ErrServerClosed) {
			log.Error("the status page has stopped; jobs go on", "error", err)
		}
	}()
	return s, nil
}

func handler(snapshot func() status.Snapshot) http.Handler {
	started := time.Now()
	page, _ := fs.Sub(embedded, "page") // a valid path
	probes := grpc.NewServer()
	grpc_health_v1.RegisterHealthServer(probes, health.NewServer())

	// A failed write means that the reader has gone.
	mux := http.NewServeMux()
	mux.Handle("GET /", http.FileServerFS(page))
	mux.Handle("GET /metrics", metricsHandler(snapshot))
	mux.Handle("POST /"+grpc_health_v1.Health_ServiceDesc.ServiceName+"/", probes)
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		snapshot() // takes every job's lock, so a hub that is stuck does not answer
		_, _ = io.WriteString(w, "ok\n")
	})
	mux.HandleFunc("GET /status.json", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(newView(snapshot(), started, time.Now()))
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", policy)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		mux.ServeHTTP(w, r)
	})
}
