package liars

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"maps"
	"math/rand/v2"
	"slices"
)

const editSize, mostEdits = 6, 8

// An edit changes the result of one call, or of all calls from that one onwards.
type edit struct {
	at          place
	onwards     bool
	kind        byte
	offset      int
	span, value byte
}

// Results returns seeds for [Job.Run], which are the same in every run.
func Results(seed uint64, count int) (seeds [][]byte) {
	random := rand.NewChaCha8([32]byte{byte(seed)})
	for range count {
		edits := make([]byte, editSize)
		_, _ = random.Read(edits) // it never fails
		seeds = append(seeds, edits)
	}
	return seeds
}

func editsOf(input []byte, calls []place) (edits []edit) {
	for ; len(input) >= editSize && len(edits) < mostEdits && len(calls) > 0; input = input[editSize:] {
		edits = append(edits, edit{
			at: calls[int(input[0])%len(calls)], onwards: input[1] >= 192, kind: input[1] % 8,
			offset: int(binary.LittleEndian.Uint16(input[2:])), span: input[4], value: input[5],
		})
	}
	return edits
}

func (e edit) apply(result []byte) {
	if len(result) == 0 {
		return
	}
	start := e.offset % len(result)
	if e.kind%2 == 1 { // most of a result is empty bins
		start += max(slices.IndexFunc(result[start:], func(b byte) bool { return b != 0 }), 0)
	}
	part := result
	if e.span < 192 {
		part = result[start:min(start+1+int(e.span), len(result))]
	}
	switch e.kind / 2 {
	case 0:
		result[start] ^= 1 << (e.value % 8)
	case 1:
		result[start] = e.value
	case 2:
		copy(part, bytes.Repeat([]byte{[]byte{0, 0xff, e.value}[e.value%3]}, len(part)))
	default:
		_, _ = rand.NewChaCha8([32]byte{e.value}).Read(part) // it never fails
	}
}

// An Announcement changes one part of what some ranks say in one exchange of JSON. The zero value changes nothing.
type Announcement struct {
	Index uint8  // of the exchange
	Ranks uint8  // a bit for each
	Part  uint8  // 0 is all of it, and the others count its values, depth first
	Text  string // JSON, or else a string
}

// room allows for an escape in place of each byte.
func (a Announcement) room() uint64 { return 6*uint64(len(a.Text)) + 2 }

func (a Announcement) change(honest []byte) []byte {
	var message, lie any
	err := json.NewDecoder(bytes.NewReader(honest)).Decode(&message)
	if a.Part == 0 || err != nil {
		return []byte(a.Text)
	}
	lie = a.Text
	if json.Valid([]byte(a.Text)) {
		lie = json.RawMessage(a.Text)
	}
	var setters []func(any)
	eachPart(message, func(set func(any)) { setters = append(setters, set) })
	if setters == nil {
		return []byte(a.Text)
	}
	setters[int(a.Part-1)%len(setters)](lie)
	changed, _ := json.Marshal(message) // it came from JSON
	return changed
}

func eachPart(value any, visit func(set func(any))) {
	switch value := value.(type) {
	case []any:
		for i, part := range value {
			visit(func(lie any) { value[i] = lie })
			eachPart(part, visit)
		}
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			visit(func(lie any) { value[key] = lie })
			eachPart(value[key], visit)
		}
	}
}
