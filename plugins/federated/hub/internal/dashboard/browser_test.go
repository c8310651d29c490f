package dashboard_test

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

// browser drives headless Chromium by the WebDriver protocol.
type browser struct {
	t   *testing.T
	url string
}

type object = map[string]any

// startDriver returns the driver's URL, or "" if it has ended. It picks a port that is free for IPv6, which may be taken for IPv4.
func startDriver(t *testing.T) string {
	driver := exec.Command(testenv.Program(t, "chromedriver"), "--port=0")
	driver.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	out, err := driver.StdoutPipe()
	check(t, err)
	check(t, driver.Start())
	t.Cleanup(func() { _, _ = syscall.Kill(-driver.Process.Pid, syscall.SIGKILL), driver.Wait() })
	for lines := bufio.NewScanner(out); lines.Scan(); {
		if port := regexp.MustCompile(`successfully on port (\d+)`).FindStringSubmatch(lines.Text()); port != nil {
			return "http://127.0.0.1:" + port[1] + "/session"
		}
		t.Log(lines.Text())
	}
	return ""
}

func open(t *testing.T, url string) *browser {
	chromium, b := testenv.Program(t, "chromium"), &browser{t: t}
	for try := 0; try < 3 && b.url == ""; try++ {
		b.url = startDriver(t)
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
	b.call("POST", "/url", object{"url": url}, nil)
	return b
}

func (b *browser) call(method, path string, request, reply any) {
	b.t.Helper()
	body, err := json.Marshal(request)
	check(b.t, err)
	r, err := http.NewRequest(method, b.url+path, bytes.NewReader(body))
	check(b.t, err)
	response, err := (&http.Client{Timeout: 2 * time.Minute}).Do(r)
	check(b.t, err)
	defer response.Body.Close()
	body, err = io.ReadAll(response.Body)
	check(b.t, err)
	if response.StatusCode != http.StatusOK {
		b.t.Fatalf("%s %s: %s", method, path, body)
	}
	check(b.t, json.Unmarshal(body, &struct{ Value any }{reply}))
}

// eval returns a JavaScript expression's value as text.
func (b *browser) eval(expression string) (text string) {
	b.t.Helper()
	b.call("POST", "/execute/sync", object{"script": "return String(" + expression + ")", "args": []any{}}, &text)
	return text
}

// shows waits until the visible text of the element that selector finds contains want.
func (b *browser) shows(selector, want string) {
	b.t.Helper()
	eventually(b.t, want, func() string { return b.eval("document.querySelector('" + selector + "')?.innerText") })
}
