package serve

import (
	"container/list"
	"io"
	"sync"
)

// maxConnections bounds the TCP connections of all listeners.
const maxConnections = 1024

// connections makes room for a new connection by closing the one that has been
// silent longest, so that idle clients cannot lock others out.
type connections struct {
	mu   sync.Mutex
	open list.List // of io.Closer, the most recently active first
}

func (c *connections) admit(conn io.Closer) *list.Element {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.open.Len() == maxConnections {
		c.open.Remove(c.open.Back()).(io.Closer).Close()
	}
	return c.open.PushFront(conn)
}

// makeRoom is for when descriptors run out before maxConnections is reached.
func (c *connections) makeRoom() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if oldest := c.open.Back(); oldest != nil {
		c.open.Remove(oldest).(io.Closer).Close()
	}
}

func (c *connections) touch(entry *list.Element) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.open.MoveToFront(entry)
}

func (c *connections) leave(entry *list.Element) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.open.Remove(entry)
}

func (c *connections) count() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.open.Len()
}
