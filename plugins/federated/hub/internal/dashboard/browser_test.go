package dashboard_test

import (
	"testing"

	"github.com/fedcomm/fedcomm/internal/testkit/browser"
)

type tab struct {
	*browser.Browser
	t *testing.T
}

func open(t *testing.T, url string) tab { return tab{browser.Open(t, url), t} }

// shows waits until the visible text of the element that selector finds contains want.
func (b tab) shows(selector, want string) {
	b.t.Helper()
	eventually(b.t, want, func() string { return b.Eval("document.querySelector('" + selector + "')?.innerText") })
}
