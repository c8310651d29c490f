package roster

import (
	"bytes"
	"crypto/ed25519"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode"

	encodings "golang.org/x/text/encoding/unicode"
)

// FuzzFiles reads one file as a roster, a private key and a public key.
func FuzzFiles(f *testing.F) {
	dir := f.TempDir()
	path := filepath.Join(dir, "roster.json")
	must(0, federation(dir).Save(path))
	private, public := KeyFiles(dir, "Zürich")
	for _, file := range []string{path, private, public} {
		text := must(os.ReadFile(file))
		f.Add(text)
		f.Add(must(encodings.UTF16(encodings.LittleEndian, encodings.UseBOM).NewEncoder().Bytes(text)))
	}
	unseen := func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }
	f.Fuzz(func(t *testing.T, file []byte) {
		text, err := decodeText("file", bytes.NewReader(file))
		if err != nil {
			return
		}
		if key, err := parseKey("file", text); err == nil && len(key) != ed25519.PrivateKeySize {
			t.Fatalf("a private key of %d bytes", len(key))
		}
		if member, err := parseMember("file", text); err == nil && len(member.Key) != ed25519.PublicKeySize {
			t.Fatalf("a public key of %d bytes", len(member.Key))
		}
		var shown strings.Builder
		if r, err := parse("file", text); err != nil {
			shown.WriteString(err.Error())
		} else {
			must(0, r.Print(&shown))
			if again := must(parse("file", must(json.Marshal(r)))); again.Fingerprint() != r.Fingerprint() || again.Address != r.Address {
				t.Fatalf("%+v was saved as %+v", r, again)
			}
		}
		if strings.ContainsFunc(shown.String(), unseen) {
			t.Fatalf("the user would be shown %q", shown.String())
		}
	})
}
