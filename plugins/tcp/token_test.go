package tcp

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/fedcomm/fedcomm/communicator/commtest"
	"github.com/fedcomm/fedcomm/plugins/tcp/internal/handshake"
)

func TestAJobWithoutATokenStillHasASecret(t *testing.T) {
	o, err := parse("ADDRESS=127.0.0.1:9091")
	secret, readErr := os.ReadFile(userTokenFile())
	if err := errors.Join(err, readErr); err != nil {
		t.Fatal(err)
	}
	token := func(s handshake.Security) string { return reflect.ValueOf(s).FieldByName("token").String() }
	if got := token(o.security); got != string(secret) || len(got) < shortestToken {
		t.Errorf("the token has %d characters, and is not the user's", len(got))
	}
}

func TestRanksThatStartTogetherGetOneSecretAndRefuseOneThatOthersKnow(t *testing.T) {
	dir := t.TempDir()
	path, link := filepath.Join(dir, "token"), filepath.Join(dir, "link")
	tokens := make([]string, 8)
	err := commtest.Each(len(tokens), func(rank int) (err error) {
		tokens[rank], err = userToken(path)
		return err
	})
	files, _ := os.ReadDir(dir)
	if different := len(slices.Compact(tokens)); err != nil || different != 1 || len(files) != 1 {
		t.Fatalf("%d secrets and %d files: %v", different, len(files), err)
	}
	refused := func(path string, prepared error) {
		t.Helper()
		if _, err := userToken(path); prepared != nil || !strings.Contains(fmt.Sprint(err), "COMMUNICATOR_TOKEN") {
			t.Errorf("%s: %v, %v", path, prepared, err)
		}
	}
	refused(link, os.Symlink(path, link))
	refused(path, os.Chmod(path, 0o640))
}
