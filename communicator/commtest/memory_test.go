package commtest_test

import (
	"testing"

	"github.com/fedcomm/fedcomm/communicator/commtest"
	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
)

func TestMemoryConforms(t *testing.T) { testenv.Conform(t, commtest.ConnectMemory) }
