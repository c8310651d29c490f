package roster

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/base32"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"

	"github.com/google/renameio/v2"
)

const version = 1

// maxParties is the most parties in one roster.
const maxParties = 2048

// Roster lists a federation. A party's rank is its place in Parties.
type Roster struct {
	Version int      `json:"version"`
	Address string   `json:"address"`
	Hub     Member   `json:"hub"`
	Parties []Member `json:"parties"`
}

// New returns a checked roster.
func New(address string, hub Member, parties []Member) (*Roster, error) {
	r := &Roster{version, address, hub, parties}
	return r, r.check()
}

// Assemble makes a roster from public key files.
func Assemble(address, hubFile string, partyFiles []string) (*Roster, error) {
	var members []Member
	for _, path := range append([]string{hubFile}, partyFiles...) {
		member, err := loadMember(path)
		if err != nil {
			return nil, err
		}
		members = append(members, member)
	}
	return New(address, members[0], members[1:])
}

// Load reads a roster file.
func Load(path string) (*Roster, error) {
	text, err := readText(path)
	if err != nil {
		return nil, fmt.Errorf("reading the roster: %w", err)
	}
	return parse(path, text)
}

func parse(path string, text []byte) (*Roster, error) {
	r := new(Roster)
	// Unmarshal goes on past a field of another type, so a later format still gives its version.
	switch err := json.Unmarshal(text, r); {
	case r.Version > version:
		return nil, fmt.Errorf("%s is a roster of version %d, and this fedcomm reads version %d; upgrade fedcomm", path, r.Version, version)
	case err != nil || r.Version != version:
		return nil, fmt.Errorf("%s is not a roster, or is damaged; give the file that `fedcomm roster` made", path)
	}
	if err := r.check(); err != nil {
		return nil, fmt.Errorf("roster %s: %w", path, err)
	}
	return r, nil
}

// Save writes the roster atomically. It replaces no file but another roster.
func (r *Roster) Save(path string) error {
	if !replaceable(path) {
		return fmt.Errorf("%s exists and is not a roster; choose another path", path)
	}
	text, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	if err := renameio.WriteFile(path, append(text, '\n'), 0o644); err != nil {
		return fmt.Errorf("cannot write the roster %s: %w; choose a folder that exists and that this user can write to", path, err)
	}
	return nil
}

// replaceable reports whether path holds nothing, or a roster, even a damaged one.
func replaceable(path string) bool {
	file, err := os.Stat(path)
	if err != nil {
		return true // if it is not merely absent, the write says why
	}
	if !file.Mode().IsRegular() {
		return false
	}
	old, err := readText(path)
	return err == nil && (len(old) == 0 || bytes.Contains(old, []byte(`"hub"`)) && bytes.Contains(old, []byte(`"parties"`)))
}

func (r *Roster) check() error {
	if err := checkAddress(r.Address); err != nil {
		return err
	}
	if len(r.Parties) < 1 || len(r.Parties) > maxParties {
		return fmt.Errorf("it lists %d parties; list 1 to %d", len(r.Parties), maxParties)
	}
	names, owners := map[string]bool{}, map[string]string{}
	for _, m := range r.members() {
		if err := checkName(m.Name); err != nil {
			return err
		}
		if len(m.Key) != ed25519.PublicKeySize {
			return fmt.Errorf("the key of %s is damaged; make the roster again", m.Name)
		}
		owner, taken := owners[string(m.Key)]
		if taken && owner == r.Hub.Name && m.Name == owner {
			return fmt.Errorf("the hub's key, %s, is also among the parties; list only the parties' files after the flags", owner)
		}
		if taken {
			return fmt.Errorf("one key is listed twice, as %s and as %s; the hub and each party need a key of their own", owner, m.Name)
		}
		if names[strings.ToLower(m.Name)] {
			return fmt.Errorf("two keys have the name %s; make one again under another name", m.Name)
		}
		names[strings.ToLower(m.Name)], owners[string(m.Key)] = true, m.Name
	}
	return nil
}

// checkAddress returns an error unless address is one that a party can dial.
// The fingerprint does not cover it, so it must not be able to drive the terminal that shows both.
func checkAddress(address string) error {
	odd := func(r rune) bool { return !unicode.IsPrint(r) || r == ' ' || r == '/' }
	host, port, splitErr := net.SplitHostPort(address)
	number, portErr := strconv.ParseUint(port, 10, 16)
	if errors.Join(splitErr, portErr) != nil || number == 0 || host == "" || strings.ContainsFunc(host, odd) {
		return fmt.Errorf("%q is not a hub's address; give HOST:PORT, such as hub.example.org:9091 or [2001:db8::1]:9091", address)
	}
	return nil
}

func (r *Roster) members() []Member { return append([]Member{r.Hub}, r.Parties...) }

// Fingerprint covers the names, the keys and their order, but not the address.
func (r *Roster) Fingerprint() string {
	fields := [][]byte{[]byte("fedcomm roster v1")}
	for _, m := range r.members() {
		fields = append(fields, []byte(m.Name), m.Key)
	}
	return fingerprint(fields...)
}

// fingerprint gives 160 bits of a hash, as 8 groups of 4 characters.
func fingerprint(fields ...[]byte) string {
	var joined []byte
	for _, field := range fields {
		joined = append(binary.LittleEndian.AppendUint32(joined, uint32(len(field))), field...)
	}
	sum := sha256.Sum256(joined)
	var groups []string
	for group := range slices.Chunk(base32.StdEncoding.AppendEncode(nil, sum[:20]), 4) {
		groups = append(groups, string(group))
	}
	return strings.Join(groups, "-")
}

// Rank returns the rank of the party that holds key, or -1.
func (r *Roster) Rank(key ed25519.PublicKey) int {
	return slices.IndexFunc(r.Parties, func(m Member) bool { return m.Key.Equal(key) })
}

// Names returns the parties' names, in rank order.
func (r *Roster) Names() []string {
	names := make([]string, len(r.Parties))
	for rank, party := range r.Parties {
		names[rank] = party.Name
	}
	return names
}

// Print lists the roster for people.
func (r *Roster) Print(w io.Writer) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "RANK\tNAME\tKEY FINGERPRINT\nhub\t%s\t%s\n", r.Hub.Name, r.Hub.Fingerprint())
	for rank, party := range r.Parties {
		fmt.Fprintf(table, "%d\t%s\t%s\n", rank, party.Name, party.Fingerprint())
	}
	fmt.Fprintf(table, "\nHub address: %s\nRoster fingerprint: %s\n", r.Address, r.Fingerprint())
	return table.Flush()
}
