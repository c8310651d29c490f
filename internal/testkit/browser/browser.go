// Package browser drives headless Chromium by the WebDriver protocol. It can reach only loopback.
package browser

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
)

// A Browser shows one page until the test ends.
type Browser struct {
	t   *testing.T
	url string
}

type object = map[string]any

var started = regexp.MustCompile(`successfully on port (\d+)`)

// startDriver returns the driver's URL, or "" if it has ended. It picks a port that is free for IPv6, which may be taken for IPv4.
func (b *Browser) startDriver() string {
	driver := exec.Command(testenv.Program(b.t, "chromedriver"), "--port=0")
	driver.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	out, err := driver.StdoutPipe()
	b.check(err)
	b.check(driver.Start())
	b.t.Cleanup(func() {
		_ = syscall.Kill(-driver.Process.Pid, syscall.SIGKILL)
		_ = driver.Wait()
	})
	for lines := bufio.NewScanner(out); lines.Scan(); {
		port := started.FindStringSubmatch(lines.Text())
		if port != nil {
			return "http://127.0.0.1:" + port[1] + "/session"
		}
		b.t.Log(lines.Text())
	}
	return ""
}

// Open starts a browser at a page.
func Open(t *testing.T, url string) *Browser {
	chromium, b := testenv.Program(t, "chromium"), &Browser{t: t}
	for try := 0; try < 3 && b.url == ""; try++ {
		b.url = b.startDriver()
	}
	args := strings.Fields("--headless --disable-gpu --disable-quic --disable-dev-shm-usage --no-first-run --no-proxy-server " +
		"--disable-background-networking --disable-component-update --disable-sync")
	args = append(args, "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // Chromium does not start as root without it
	}
	var session struct{ SessionID string }
	b.call("POST", "", object{"capabilities": object{"alwaysMatch": object{
		"goog:chromeOptions": object{"binary": chromium, "args": args}, "goog:loggingPrefs": object{"browser": "ALL"},
	}}}, &session)
	b.url += "/" + session.SessionID
	t.Cleanup(func() { b.call("DELETE", "", object{}, nil) })
	b.Visit(url)
	return b
}

// Visit goes to another page.
func (b *Browser) Visit(url string) { b.call("POST", "/url", object{"url": url}, nil) }

// call sends a WebDriver command, and decodes its value into reply.
func (b *Browser) call(method, path string, request, reply any) {
	b.t.Helper()
	body, err := json.Marshal(request)
	b.check(err)
	r, err := http.NewRequest(method, b.url+path, bytes.NewReader(body))
	b.check(err)
	response, err := (&http.Client{Timeout: 2 * time.Minute}).Do(r)
	b.check(err)
	defer func() { _ = response.Body.Close() }()
	body, err = io.ReadAll(response.Body)
	b.check(err)
	if response.StatusCode != http.StatusOK {
		b.t.Fatalf("%s %s: %s", method, path, body)
	}
	b.check(json.Unmarshal(body, &struct{ Value any }{reply}))
}

// Eval returns a JavaScript expression's value as text.
func (b *Browser) Eval(expression string) (text string) {
	b.t.Helper()
	b.call("POST", "/execute/sync", object{"script": "return String(" + expression + ")", "args": []any{}}, &text)
	return text
}

// Log returns what the console has shown since the last call.
func (b *Browser) Log() (entries []struct{ Level, Message string }) {
	b.call("POST", "/se/log", object{"type": "browser"}, &entries)
	return entries
}

func (b *Browser) check(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatal(err)
	}
}
