package commtest_test

import (
	"testing"

	"github.com/fedcomm/fedcomm/communicator/commtest"
	"github.com/fedcomm/fedcomm/internal/testenv"
)

func TestMemoryConforms(t *testing.T) { testenv.Conform(t, commtest.ConnectMemory) }
