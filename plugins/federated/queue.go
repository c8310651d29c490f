package federated

// queue is first in, first out. In steady use it does not allocate.
type queue[T any] struct {
	items []T
	head  int
}

func (q *queue[T]) len() int { return len(q.items) - q.head }

// all returns the items, oldest first, until the next push.
func (q *queue[T]) all() []T { return q.items[q.head:] }

func (q *queue[T]) push(item T) {
	if len(q.items) == cap(q.items) && q.head >= q.len() {
		n := copy(q.items, q.all())
		clear(q.items[n:])
		q.items, q.head = q.items[:n], 0
	}
	q.items = append(q.items, item)
}

func (q *queue[T]) pop() (item T) {
	item, q.items[q.head] = q.items[q.head], item
	q.head++
	return item
}
