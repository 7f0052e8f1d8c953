package spread

import (
	"iter"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
)

// A domain is the nodes with one value of a label.
type domain struct{ key, value string }

func domainOf(node *corev1.Node, key string) (domain, bool) {
	value, has := node.Labels[key]
	return domain{key, value}, has
}

// others are all pods on nodes, but for the one that is to go.
func (c *cluster) others(pod *corev1.Pod) iter.Seq2[*corev1.Node, *corev1.Pod] {
	return func(yield func(*corev1.Node, *corev1.Pod) bool) {
		for _, node := range c.nodes {
			for _, other := range c.podsOn[node.Name] {
				if other.UID != pod.UID && !yield(node, other) {
					return
				}
			}
		}
	}
}

// affinityRules are the required pod affinity and anti-affinity of the pod, and
// the anti-affinity of others against it.
func (c *cluster) affinityRules(pod *corev1.Pod) []rule {
	barred := map[domain]bool{}
	bar := func(node *corev1.Node, key string) {
		if d, has := domainOf(node, key); has {
			barred[d] = true
		}
	}
	for _, term := range repelling(pod) {
		matches := matcher(pod, term, true)
		for node, other := range c.others(pod) {
			if matches(other) {
				bar(node, term.TopologyKey)
			}
		}
	}
	for node, other := range c.others(pod) {
		for _, term := range repelling(other) {
			if matcher(other, term, true)(pod) {
				bar(node, term.TopologyKey)
			}
		}
	}
	rules := []rule{func(node *corev1.Node) string {
		for key, value := range node.Labels {
			if barred[domain{key, value}] {
				return "is ruled out by pod anti-affinity"
			}
		}
		return ""
	}}
	if a := pod.Spec.Affinity; a != nil && a.PodAffinity != nil {
		rules = append(rules, c.attracted(pod, a.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution))
	}
	return rules
}

// attracted counts, as the scheduler does, only the pods that match all terms.
func (c *cluster) attracted(pod *corev1.Pod, terms []corev1.PodAffinityTerm) rule {
	var matchers []func(*corev1.Pod) bool
	for _, term := range terms {
		matchers = append(matchers, matcher(pod, term, false))
	}
	met := map[domain]bool{}
	for node, other := range c.others(pod) {
		if other.DeletionTimestamp != nil || slices.ContainsFunc(matchers, func(matches func(*corev1.Pod) bool) bool { return !matches(other) }) {
			continue
		}
		for _, term := range terms {
			if d, has := domainOf(node, term.TopologyKey); has {
				met[d] = true
			}
		}
	}
	return func(node *corev1.Node) string {
		for _, term := range terms {
			if d, has := domainOf(node, term.TopologyKey); !has || !met[d] {
				return "is ruled out by pod affinity"
			}
		}
		return ""
	}
}

func repelling(pod *corev1.Pod) []corev1.PodAffinityTerm {
	if a := pod.Spec.Affinity; a != nil && a.PodAntiAffinity != nil {
		return a.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	}
	return nil
}

// matcher tells the pods that a term of owner is about. The API server has
// merged matchLabelKeys into the selector. drover may not read the labels of
// namespaces, so inDoubt stands for a selector on them.
func matcher(owner *corev1.Pod, term corev1.PodAffinityTerm, inDoubt bool) func(*corev1.Pod) bool {
	selector, err := metav1.LabelSelectorAsSelector(term.LabelSelector)
	if err != nil {
		return func(*corev1.Pod) bool { return inDoubt }
	}
	namespaces, everywhere := term.Namespaces, false
	if s := term.NamespaceSelector; s != nil {
		everywhere = inDoubt || len(s.MatchLabels)+len(s.MatchExpressions) == 0
	} else if len(namespaces) == 0 {
		namespaces = []string{owner.Namespace}
	}
	return func(pod *corev1.Pod) bool {
		return (everywhere || slices.Contains(namespaces, pod.Namespace)) && selector.Matches(labels.Set(pod.Labels))
	}
}

// skewRules are the pod's topology spread constraints with DoNotSchedule.
func (c *cluster) skewRules(pod *corev1.Pod) (rules []rule) {
	hard := slices.DeleteFunc(slices.Clone(pod.Spec.TopologySpreadConstraints), func(t corev1.TopologySpreadConstraint) bool {
		return t.WhenUnsatisfiable != corev1.DoNotSchedule
	})
	for _, constraint := range hard {
		matches, counts := peers(pod, constraint), map[string]int{}
		for _, node := range c.nodes {
			if !counted(node, pod, constraint, hard) {
				continue
			}
			count := counts[node.Labels[constraint.TopologyKey]]
			for _, other := range c.podsOn[node.Name] {
				if other.UID != pod.UID && other.DeletionTimestamp == nil && matches(other) {
					count++
				}
			}
			counts[node.Labels[constraint.TopologyKey]] = count
		}
		most := int(constraint.MaxSkew) // in a domain that takes the pod, without it
		if len(counts) > 0 && (constraint.MinDomains == nil || len(counts) >= int(*constraint.MinDomains)) {
			most += slices.Min(slices.Collect(maps.Values(counts)))
		}
		if matches(pod) {
			most--
		}
		rules = append(rules, func(node *corev1.Node) string {
			if value, has := node.Labels[constraint.TopologyKey]; !has || counts[value] > most {
				return "is ruled out by the spread constraint on " + constraint.TopologyKey
			}
			return ""
		})
	}
	return rules
}

// peers tells the pods that a constraint counts.
func peers(pod *corev1.Pod, constraint corev1.TopologySpreadConstraint) func(*corev1.Pod) bool {
	matches := matcher(pod, corev1.PodAffinityTerm{LabelSelector: constraint.LabelSelector}, true)
	return func(other *corev1.Pod) bool {
		return matches(other) && !slices.ContainsFunc(constraint.MatchLabelKeys, func(key string) bool {
			value, has := pod.Labels[key]
			return has && other.Labels[key] != value
		})
	}
}

// counted reports whether a constraint takes a node into account.
func counted(node *corev1.Node, pod *corev1.Pod, constraint corev1.TopologySpreadConstraint, all []corev1.TopologySpreadConstraint) bool {
	if slices.ContainsFunc(all, func(t corev1.TopologySpreadConstraint) bool { return !metav1.HasLabel(node.ObjectMeta, t.TopologyKey) }) {
		return false
	}
	if policy := constraint.NodeAffinityPolicy; policy == nil || *policy == corev1.NodeInclusionPolicyHonor {
		if matches, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node); !matches {
			return false
		}
	}
	if policy := constraint.NodeTaintsPolicy; policy != nil && *policy == corev1.NodeInclusionPolicyHonor {
		_, tainted := untolerated(pod, node, func(t *corev1.Taint) bool { return t.Effect != corev1.TaintEffectPreferNoSchedule })
		return !tainted
	}
	return true
}
