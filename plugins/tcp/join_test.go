package tcp_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/communicator/commtest"
	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
)

func (j *job) sums(t *testing.T) {
	t.Helper()
	j.each(t, func(c *communicator.Comm) error { return sum(t.Context(), c) })
}

// startTogether is for a start that fails. Rank 0 then waits only 3 s for the
// others, and on a busy machine plugin processes can start further apart than that.
func (j *job) startTogether() { j.common["in_process"] = "on" }

// serve handles each connection to a new loopback port, until the test ends.
func serve(t *testing.T, handle func(conn net.Conn)) (address string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				defer context.AfterFunc(t.Context(), func() { _ = conn.Close() })()
				handle(conn)
			}()
		}
	}()
	return listener.Addr().String()
}

// forward passes connections on to target, and shows tap all that they carry.
func forward(t *testing.T, target string, tap io.Writer) (address string) {
	return serve(t, func(conn net.Conn) {
		far, err := net.Dial("tcp", target)
		if err != nil {
			return
		}
		go func() {
			_, _ = io.Copy(far, io.TeeReader(conn, tap))
			_ = far.Close()
		}()
		_, _ = io.Copy(conn, io.TeeReader(far, tap))
	})
}

func TestRanksJoinThroughAnAddressThatRankZeroDoesNotOwn(t *testing.T) {
	j := newJob(t, 3, nil)
	var wire record
	j.own[0] = settings{"listen": j.common["address"]}
	j.common["address"] = forward(t, j.common["address"], &wire)
	j.sums(t)
	if seen := wire.String(); seen == "" || strings.Contains(seen, j.common["token"]) {
		t.Errorf("want traffic, without the token in it; got %q", seen)
	}
}

// freePorts finds n free ports in a row, below those that the system hands out.
func freePorts(t *testing.T, n int) (first int) {
	for port, run := 21000, 0; port < 22000; port++ {
		run++
		if listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port)); err != nil || listener.Close() != nil {
			run = 0
		}
		if run == n {
			return port - n + 1
		}
	}
	t.Fatal("no free ports")
	return 0
}

func TestListenersStayInThePortRange(t *testing.T) {
	first := freePorts(t, 4)
	j := newJob(t, 4, settings{"address": fmt.Sprint("127.0.0.1:", first), "ports": fmt.Sprint(first, "-", first+3)})
	j.sums(t)
	listeners := regexp.MustCompile(`listening:.* on="?127\.0\.0\.1:(\d+)`).FindAllStringSubmatch(j.log.String(), -1)
	for _, match := range listeners {
		if port, _ := strconv.Atoi(match[1]); port < first || port > first+3 {
			t.Errorf("a rank listens on port %d, outside %s", port, j.common["ports"])
		}
	}
	if len(listeners) != 4 {
		t.Errorf("want 4 listeners in:\n%s", &j.log)
	}

	j.common["ports"] = fmt.Sprint(first, "-", first+1)
	j.startTogether()
	j.refused(t, []int{0, 1, 2, 3}, communicator.ErrInvalid, j.common["ports"], "COMMUNICATOR_PORTS")
}

func TestAWrongAdvertisedAddressIsNamedToAll(t *testing.T) {
	j := newJob(t, 4, nil)
	closed := testenv.FreeAddress(t, "127.0.0.1")
	j.own[2] = settings{"advertise": closed}
	j.startTogether()
	j.refused(t, []int{0, 1, 2, 3}, communicator.ErrPeerLost, "rank 2", closed, "COMMUNICATOR_ADVERTISE")
}

// sumOnce takes one rank through a whole job.
func (j *job) sumOnce(t *testing.T, rank int) error {
	c, err := j.join(t.Context(), rank)
	if err != nil {
		return err
	}
	return errors.Join(sum(t.Context(), c), c.Close())
}

func TestARankOfAnotherJobIsRefusedAndTheJobGoesOn(t *testing.T) {
	j := newJob(t, 2, settings{"job": "monday"})
	stranger := newJob(t, 2, settings{"job": "tuesday", "address": j.common["address"]})
	err := commtest.Each(2, func(rank int) error {
		if rank == 1 {
			if _, err := stranger.join(t.Context(), 1); expect(err, communicator.ErrInvalid, `"monday"`, `"tuesday"`) != nil {
				t.Errorf("the other job's rank got %v", err)
			}
		}
		return j.sumOnce(t, rank)
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestIPv6(t *testing.T) {
	newJob(t, 3, settings{"address": testenv.FreeAddress(t, "::1"), "shared_memory": "off"}).sums(t)
}

func TestLoopbackNeedsNoToken(t *testing.T) {
	j := newJob(t, 2, nil)
	delete(j.common, "token")
	j.common["address"] = strings.Replace(j.common["address"], "127.0.0.1", "localhost", 1)
	j.sums(t)
}

func TestManyRanksJoinAndOpenOnlyTheLinksTheyNeed(t *testing.T) {
	testenv.Slow(t)
	j := newJob(t, 256, settings{"in_process": "on", "shared_memory": "off", "join_timeout": "3m"})
	j.sums(t)
	// A cube of 256 corners has 1,024 edges, where a full mesh has 32,640.
	if links := strings.Count(j.log.String(), "opened a link"); links != 1024 {
		t.Errorf("%d links were opened, want 1024", links)
	}
}

func TestRanksStartInAnyOrder(t *testing.T) {
	j := newJob(t, 3, nil)
	err := commtest.Each(j.size, func(rank int) error {
		time.Sleep(time.Duration(2-rank) * 300 * time.Millisecond)
		return j.sumOnce(t, rank)
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestARankJoinsTheNextRunWhileRankZeroIsStillInThisOne(t *testing.T) {
	j := newJob(t, 2, settings{"in_process": "on"})
	err := commtest.Each(j.size, func(rank int) error {
		for range 2 {
			c, err := j.join(t.Context(), rank)
			if err != nil {
				return err
			}
			err = sum(t.Context(), c)
			if rank == 0 {
				time.Sleep(200 * time.Millisecond)
			}
			if err := errors.Join(err, c.Close()); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestAMissingRankIsNamedInAWarningAndThenInTheTimeout(t *testing.T) {
	t.Parallel()
	j := newJob(t, 3, settings{"join_timeout": "4s", "in_process": "on"})
	j.refused(t, []int{0, 2}, communicator.ErrTimeout, "rank 1 did not join", "COMMUNICATOR_JOIN_TIMEOUT")
	if !strings.Contains(j.log.String(), "still waiting for rank 1 to join") {
		t.Errorf("no warning names rank 1:\n%s", &j.log)
	}
	j.common["join_timeout"] = "300ms"
	j.refused(t, []int{1}, communicator.ErrTimeout, "rank 0 did not answer", j.common["address"])
}

func TestRanksThatDisagreeOnTheWorldSizeAllFail(t *testing.T) {
	j := newJob(t, 3, nil)
	j.own[1] = settings{"world_size": "4"}
	j.startTogether()
	j.refused(t, []int{0, 1, 2}, communicator.ErrMismatch, "rank 1 has a world of 4", "rank 0 has 3")
}

func TestCancellingEndsTheJoin(t *testing.T) {
	j := newJob(t, 3, settings{"in_process": "on"})
	for rank := range 2 {
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		if _, err := j.join(ctx, rank); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("rank %d got %v", rank, err)
		}
		cancel()
	}
}

func TestAnotherServiceAtTheAddressIsNamed(t *testing.T) {
	address := serve(t, func(conn net.Conn) {
		_, _ = io.WriteString(conn, "HTTP/1.1 400 Bad Request\r\n\r\n")
		_, _ = io.Copy(io.Discard, conn)
	})
	j := newJob(t, 2, settings{"address": address})
	j.refused(t, []int{1}, communicator.ErrInvalid, address, "other than a fedcomm rank")
	j.refused(t, []int{0}, communicator.ErrInvalid, address, "in use", "COMMUNICATOR_ADDRESS")
}

func TestAnotherProtocolVersionIsNamed(t *testing.T) {
	address := serve(t, func(conn net.Conn) {
		_, _ = conn.Write(append([]byte("fedcomm-tcp\x63"), make([]byte, 32)...))
		_, _ = io.Copy(io.Discard, conn)
	})
	newJob(t, 2, settings{"address": address}).refused(t, []int{1}, communicator.ErrInvalid, "2 here and 99 there")
}

// visit leaves more idle connections on a port than a rank keeps, and some that talk nonsense.
func visit(t *testing.T, address string) error {
	nonsense := [][]byte{[]byte("GET / HTTP/1.1\r\n\r\n"), []byte("fedcomm"), append([]byte("fedcomm-tcp\x02"), bytes.Repeat([]byte{0xff}, 100)...)}
	for i := range 300 {
		conn, err := net.Dial("tcp", address)
		if err != nil {
			return err
		}
		t.Cleanup(func() { _ = conn.Close() })
		if i < len(nonsense) {
			_, _ = conn.Write(nonsense[i]) // the rank may hang up first
		}
	}
	return nil
}

func TestStrangersDoNotDisturbTheJob(t *testing.T) {
	j := newJob(t, 2, settings{"shared_memory": "off"})
	j.own[1] = settings{"listen": testenv.FreeAddress(t, "127.0.0.1")}
	err := commtest.Each(j.size, func(rank int) error {
		if rank == 1 {
			intruder := &job{common: j.common, own: map[int]settings{1: {"token": "a wrong guess"}}, logger: j.logger}
			_, err := intruder.join(t.Context(), 1)
			if err := errors.Join(expect(err, communicator.ErrInvalid, "COMMUNICATOR_TOKEN"), visit(t, j.common["address"])); err != nil {
				return err
			}
		}
		c, err := j.join(t.Context(), rank)
		if err != nil {
			return err
		}
		defer c.Close()
		if rank == 0 {
			err = visit(t, j.own[1]["listen"])
		}
		g, groupErr := c.Group(t.Context(), "needs a new link", []int{0, 1})
		err = errors.Join(err, groupErr)
		if err != nil {
			return err
		}
		return sum(t.Context(), g)
	})
	if err != nil {
		t.Fatal(err)
	}
}
