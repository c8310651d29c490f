package roster

import (
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func failure(_ any, err error) error { return err }

func federation(dir string) *Roster {
	return must(New("hub.example.org:9091", must(Generate(dir, "hub")), []Member{must(Generate(dir, "st-marys")), must(Generate(dir, "Zürich"))}))
}

func TestTheFingerprintCoversNamesKeysAndOrderButNotTheAddress(t *testing.T) {
	dir := t.TempDir()
	r, other := federation(dir), must(Generate(dir, "other"))
	for name, edit := range map[string]func(*Roster){
		"address": func(r *Roster) { r.Address = "[::1]:1" },
		"name":    func(r *Roster) { r.Parties[0].Name = "st-mary" },
		"key":     func(r *Roster) { r.Parties[1].Key = other.Key },
		"hub":     func(r *Roster) { r.Hub.Key = other.Key },
		"order":   func(r *Roster) { slices.Reverse(r.Parties) },
	} {
		changed := *r
		changed.Parties = slices.Clone(r.Parties)
		edit(&changed)
		if (changed.Fingerprint() == r.Fingerprint()) != (name == "address") {
			t.Errorf("another %s: %s and %s", name, r.Fingerprint(), changed.Fingerprint())
		}
	}
}

func TestFilesThatAWindowsEditorSavedReadTheSame(t *testing.T) {
	for _, encoding := range []interface{ String(string) (string, error) }{unicode.UTF8BOM.NewEncoder(), unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder()} {
		dir := t.TempDir()
		r, path := federation(dir), filepath.Join(dir, "roster.json")
		must(0, r.Save(path))
		key, public := KeyFiles(dir, "Zürich")
		for _, file := range []string{path, key, public} {
			text := strings.ReplaceAll(string(must(os.ReadFile(file))), "\n", "\r\n")
			must(0, os.WriteFile(file, []byte(must(encoding.String(text))), 0o600))
		}
		if id := must(LoadIdentity(path, key)); id.Rank != 1 || id.Roster.Fingerprint() != r.Fingerprint() || must(loadMember(public)).Name != "Zürich" {
			t.Errorf("read %+v", id.Roster)
		}
	}
}

func TestMistakesAreNamedAndLoseNothing(t *testing.T) {
	dir := t.TempDir()
	r := federation(dir)
	key, public := KeyFiles(dir, "st-marys")
	_, hub := KeyFiles(dir, "hub")
	before, future := must(os.ReadFile(key)), filepath.Join(dir, "future.json")
	must(0, os.WriteFile(future, []byte(`{"hub": ["of another shape"], "version": 2}`), 0o600))
	loose, _ := KeyFiles(dir, "hub")
	must(0, os.Chmod(loose, 0o604))
	for words, err := range map[string]error{
		"run chmod 600":                   failure(LoadKey(loose)),
		"exists, and a roster may depend": failure(Generate(dir, "st-marys")),
		"cannot be a name":                failure(Generate(dir, "../up")),
		"exists and is not a roster":      r.Save(key),
		"cannot write the roster":         r.Save(filepath.Join(dir, "absent", "roster.json")),
		"must never leave its owner":      failure(Assemble("h:1", hub, []string{key})),
		"one key is listed twice":         failure(Assemble("h:1", hub, []string{public, public})),
		"is also among the parties":       failure(Assemble("h:1", hub, []string{public, hub})),
		"give HOST:PORT":                  failure(Assemble("https://h:1", hub, []string{public})),
		"is not a hub's address":          failure(Assemble("h\u009b2K:1", hub, []string{public})),
		"two keys have the name":          failure(New("h:1", r.Hub, append(r.Parties, must(Generate(t.TempDir(), "St-Marys"))))),
		"list 1 to 2048":                  failure(New("h:1", r.Hub, make([]Member, maxParties+1))),
		"is not a roster":                 failure(Load(public)),
		"of version 2":                    failure(Load(future)),
		"is not an Ed25519 private key":   failure(LoadKey(future)),
	} {
		if err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("want %q, got: %v", words, err)
		}
	}
	if !slices.Equal(before, must(os.ReadFile(key))) || must(os.Stat(key)).Mode().Perm() != 0o600 {
		t.Error("the private key was changed, or others can read it")
	}
}

func TestAHugeFileIsNeitherReadNorReplaced(t *testing.T) {
	const size = 1 << 30
	dir := t.TempDir()
	r, path := federation(dir), filepath.Join(dir, "rows.csv")
	must(0, os.WriteFile(path, nil, 0o600))
	must(0, os.Truncate(path, size))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for _, err := range []error{failure(Load(path)), failure(LoadKey(path)), failure(loadMember(path))} {
		if err == nil || !strings.Contains(err.Error(), "is over 1 MiB") {
			t.Errorf("reading it gave: %v", err)
		}
	}
	if err := r.Save(path); err == nil || must(os.Stat(path)).Size() != size {
		t.Errorf("saving a roster over it gave: %v", err)
	}
	runtime.ReadMemStats(&after)
	if after.TotalAlloc-before.TotalAlloc > 64<<20 {
		t.Errorf("that allocated %d bytes", after.TotalAlloc-before.TotalAlloc)
	}
}
