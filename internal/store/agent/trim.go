package agent

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"

	"drover/internal/store/member"
)

const (
	keptRevisions = 50
	// alwaysKept revisions stay whatever their size, so that a rollback works.
	alwaysKept = 2
)

// dropBefore deletes the revisions before this number, and their parts.
func dropBefore(number int64) []clientv3.Op {
	number = max(1, number)
	return []clientv3.Op{
		clientv3.OpDelete(revisionKey(0), clientv3.WithRange(revisionKey(number))),
		clientv3.OpDelete(partsKey(0), clientv3.WithRange(partsKey(number))),
	}
}

// trim drops the oldest revisions until the rest fit drover's share of the quota.
func (a *Agent) trim(ctx context.Context, sizes map[string]int64, quota int64) error {
	oldest, newest := revisionsThatFit(sizes, member.OwnShare(quota))
	if oldest == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	// A restore may have replaced the store that the sizes are of.
	stillThere := clientv3.Compare(clientv3.Version(revisionKey(newest)), ">", 0)
	_, err := a.kv.Txn(ctx).If(stillThere).Then(dropBefore(oldest)...).Commit()
	return err
}

// revisionsThatFit returns the numbers to keep, given the sizes of drover's keys.
// They are 0 if no revision has to go.
func revisionsThatFit(sizes map[string]int64, budget int64) (oldest, newest int64) {
	revisions := map[int64]int64{}
	for key, size := range sizes {
		if number, ok := numberAfter(revisionsPrefix, key); ok {
			revisions[number] = size
		}
	}
	for key, size := range sizes {
		if number, ok := numberAfter(partsPrefix, key); ok && revisions[number] > 0 {
			revisions[number] += size
		}
	}
	numbers := slices.Sorted(maps.Keys(revisions))
	slices.Reverse(numbers)
	for i, number := range numbers {
		budget -= revisions[number]
		if budget < 0 && i >= alwaysKept {
			return numbers[i-1], numbers[0]
		}
	}
	return 0, 0
}

func numberAfter(prefix, key string) (int64, bool) {
	rest, found := strings.CutPrefix(key, prefix)
	digits, _, _ := strings.Cut(rest, "/")
	number, err := strconv.ParseInt(digits, 10, 64)
	return number, found && err == nil
}
