package hub

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"net"
	"slices"

	"github.com/fedcomm/fedcomm/internal/federation/roster"
	"github.com/fedcomm/fedcomm/plugins/federated/internal/match"
)

// directory is the rosters in force. It never changes: a reload makes another.
type directory struct {
	address     string // of the first roster
	federations []match.Federation
	places      map[string][]place // by public key
}

// place is a key's rank in one federation.
type place struct {
	match.Federation
	rank int
}

func loadDirectory(paths []string, keyFile string, key ed25519.PrivateKey) (*directory, error) {
	if len(paths) == 0 {
		return nil, errors.New("a hub needs a roster; make one with `fedcomm roster`")
	}
	d := &directory{places: map[string][]place{}}
	for _, path := range paths {
		r, err := roster.Load(path)
		if err != nil {
			return nil, err
		}
		if !r.Hub.Key.Equal(key.Public()) {
			return nil, fmt.Errorf("%s is not the key of the hub in the roster %s, which is %s (%s); give that hub's .key file", keyFile, path, r.Hub.Name, r.Hub.Fingerprint())
		}
		f := match.Federation{Fingerprint: r.Fingerprint(), Names: r.Names()}
		if d.serves(f.Fingerprint) {
			continue
		}
		d.federations = append(d.federations, f)
		if d.address == "" {
			d.address = r.Address
		}
		for rank, party := range r.Parties {
			d.places[string(party.Key)] = append(d.places[string(party.Key)], place{f, rank})
		}
	}
	return d, nil
}

func (d *directory) serves(fingerprint string) bool {
	return slices.ContainsFunc(d.federations, func(f match.Federation) bool { return f.Fingerprint == fingerprint })
}

// Reload reads the roster files again. Jobs go on, but for those whose roster is
// gone or changed, which fail. After an error the hub keeps the rosters that it had.
func (h *Hub) Reload() error {
	d, err := loadDirectory(h.options.Rosters, h.options.Key, h.key)
	if err != nil {
		return err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	old := h.directory
	h.directory = d
	for _, f := range d.federations {
		h.log.Info("serving a roster", "fingerprint", f.Fingerprint, "parties", len(f.Names))
	}
	for _, f := range old.federations {
		if !d.serves(f.Fingerprint) {
			h.log.Info("withdrew a roster", "fingerprint", f.Fingerprint)
			h.table.Retire(f.Fingerprint)
			h.router.Retire(f.Fingerprint)
		}
	}
	return nil
}

// ListenAddress is the first roster's port on every interface, since parties often
// dial a name or an address that this machine does not own. A roster that points
// at loopback keeps the hub there.
func (h *Hub) ListenAddress() string {
	h.mu.RLock()
	defer h.mu.RUnlock()
	host, port, _ := net.SplitHostPort(h.directory.address) // checked on loading
	if host == "localhost" || net.ParseIP(host).IsLoopback() {
		return h.directory.address
	}
	return ":" + port
}

func (h *Hub) knows(key ed25519.PublicKey) bool {
	h.mu.RLock()
	defer h.mu.RUnlock()
	return len(h.directory.places[string(key)]) > 0
}
