// Package roster reads and writes the files that say who is who in a
// federation: private keys, public keys, and the roster that lists them.
package roster

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// publicLabel opens a public key file, and carries the format's version.
const publicLabel = "fedcomm-ed25519-v1"

const maxFile = 1 << 20

var validName = regexp.MustCompile(`^[\pL\pN][\pL\pM\pN._-]{0,62}$`)

// Member is a party or a hub.
type Member struct {
	Name string            `json:"name"`
	Key  ed25519.PublicKey `json:"key"`
}

func checkName(name string) error {
	if !validName.MatchString(name) {
		return fmt.Errorf("%q cannot be a name; start with a letter or digit, and use at most 63 letters, digits, dots, hyphens and underscores", name)
	}
	return nil
}

// Fingerprint identifies the key, for people to compare.
func (m Member) Fingerprint() string { return fingerprint([]byte("fedcomm key v1"), m.Key) }

// KeyFiles returns where [Generate] puts name's private and public key.
func KeyFiles(dir, name string) (private, public string) {
	return filepath.Join(dir, name+".key"), filepath.Join(dir, name+".pub")
}

// Generate makes a key pair in dir. It never overwrites a file.
func Generate(dir, name string) (Member, error) {
	if err := checkName(name); err != nil {
		return Member{}, err
	}
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return Member{}, err
	}
	der, err := x509.MarshalPKCS8PrivateKey(private)
	if err != nil {
		return Member{}, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return Member{}, err
	}
	privateFile, publicFile := KeyFiles(dir, name)
	if err := create(privateFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), 0o600); err != nil {
		return Member{}, err
	}
	line := fmt.Appendln(nil, publicLabel, base64.StdEncoding.EncodeToString(public), name)
	if err := create(publicFile, line, 0o644); err != nil {
		return Member{}, errors.Join(err, os.Remove(privateFile))
	}
	return Member{name, public}, nil
}

func create(path string, content []byte, mode fs.FileMode) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s exists, and a roster may depend on it; choose another name or folder, or remove it first", path)
	} else if err != nil {
		return err
	}
	_, err = file.Write(content)
	err = errors.Join(err, file.Close())
	if err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}

// readText reads a small file, which may have passed through mail or an editor.
func readText(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return decodeText(path, file)
}

func decodeText(path string, file io.Reader) ([]byte, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxFile+1))
	if len(text) > maxFile {
		return nil, fmt.Errorf("%s is over 1 MiB, too large for a key or a roster; check the path", path)
	}
	return text, err
}

// LoadKey reads a private key file.
func LoadKey(path string) (ed25519.PrivateKey, error) {
	text, err := readText(path)
	if err != nil {
		return nil, fmt.Errorf("reading the private key: %w", err)
	}
	key, err := parseKey(path, text)
	if err != nil {
		return nil, err
	}
	// A group may read it, as Kubernetes needs that.
	if file, err := os.Stat(path); err == nil && file.Mode().Perm()&0o004 != 0 {
		return nil, fmt.Errorf("the mode of %s lets every user read it, and so pose as its owner; run chmod 600 on it", path)
	}
	return key, nil
}

func parseKey(path string, text []byte) (ed25519.PrivateKey, error) {
	if strings.Contains(string(text), publicLabel) {
		return nil, fmt.Errorf("%s is a public key; give the .key file that `fedcomm keygen` made beside it", path)
	}
	if block, _ := pem.Decode(text); block != nil {
		parsed, _ := x509.ParsePKCS8PrivateKey(block.Bytes) // any failure gets the message below
		if key, ok := parsed.(ed25519.PrivateKey); ok {
			return key, nil
		}
	}
	return nil, fmt.Errorf("%s is not an Ed25519 private key; give the .key file that `fedcomm keygen` made", path)
}

// loadMember reads a public key file.
func loadMember(path string) (Member, error) {
	text, err := readText(path)
	if err != nil {
		return Member{}, fmt.Errorf("reading a public key: %w", err)
	}
	return parseMember(path, text)
}

func parseMember(path string, text []byte) (Member, error) {
	if strings.Contains(string(text), "PRIVATE KEY") {
		return Member{}, fmt.Errorf("%s is a private key, which must never leave its owner; give the .pub file", path)
	}
	if fields := strings.Fields(string(text)); len(fields) == 3 && fields[0] == publicLabel {
		key, err := base64.StdEncoding.DecodeString(fields[1])
		if err == nil && len(key) == ed25519.PublicKeySize {
			return Member{fields[2], key}, nil
		}
	}
	return Member{}, fmt.Errorf("%s is not a public key of the form %q; give the .pub file that `fedcomm keygen` made", path, publicLabel+" KEY NAME")
}
