package tcp

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/fedcomm/fedcomm/communicator"
)

// userTokenFile ignores TMPDIR and HOME, which a launcher may set for each rank, or not at all.
func userTokenFile() string { return fmt.Sprintf("/tmp/fedcomm-%d.token", os.Geteuid()) }

// userToken returns a secret that only this user's processes can read, and makes it if need be.
// It keeps the machine's other users out of a job on loopback that was given no token.
func userToken(path string) (string, error) {
	token, err := readPrivate(path)
	if errors.Is(err, fs.ErrNotExist) {
		err = createToken(path)
		if err == nil {
			token, err = readPrivate(path)
		}
	}
	if err != nil {
		return "", communicator.Invalidf("cannot keep other users out of a job with no token: %v; %s", err, tokenRemedy)
	}
	return token, nil
}

// createToken links a whole file into place, so of ranks that start together, all get the first one's.
func createToken(path string) error {
	draft, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path))
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(draft.Name()) }()
	_, err = draft.WriteString(rand.Text() + rand.Text())
	if err := errors.Join(err, draft.Close()); err != nil {
		return err
	}
	err = os.Link(draft.Name(), path)
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}

func readPrivate(path string) (string, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return "", err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return "", err
	}
	owned := int(info.Sys().(*syscall.Stat_t).Uid) == os.Geteuid()
	if !owned || !info.Mode().IsRegular() || info.Mode().Perm()&0o077 != 0 || info.Size() < shortestToken {
		return "", fmt.Errorf("%s is not a secret of this user's alone, so delete it if you can", path)
	}
	token, err := io.ReadAll(io.LimitReader(file, 1024))
	return string(token), err
}
