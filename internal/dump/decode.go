package dump

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/version"
)

// object is what one API object, or one row of a table, adds to a dump.
type object struct {
	kind      string // empty if Refit does not need it
	change    cluster.Change
	component *events.Component
	openShift bool
	row       bool
}

type apiObject interface {
	runtime.Object
	metav1.Object
}

type kind struct {
	name, group string
	namespaced  bool
	blank       func() apiObject
}

// kinds are those that Refit needs. All versions of each agree on the fields that it reads.
var kinds = []kind{
	{"Node", "", false, func() apiObject { return &corev1.Node{} }},
	{"Pod", "", true, func() apiObject { return &corev1.Pod{} }},
	{"PodDisruptionBudget", "policy", true, func() apiObject { return &policyv1.PodDisruptionBudget{} }},
	{"Deployment", "apps", true, func() apiObject { return &appsv1.Deployment{} }},
	{"StatefulSet", "apps", true, func() apiObject { return &appsv1.StatefulSet{} }},
	{"DaemonSet", "apps", true, func() apiObject { return &appsv1.DaemonSet{} }},
	{"PersistentVolumeClaim", "", true, func() apiObject { return &corev1.PersistentVolumeClaim{} }},
	{"PersistentVolume", "", false, func() apiObject { return &corev1.PersistentVolume{} }},
	{"HorizontalPodAutoscaler", "autoscaling", true, func() apiObject { return &autoscalingv1.HorizontalPodAutoscaler{} }},
	{"ResourceQuota", "", true, func() apiObject { return &corev1.ResourceQuota{} }},
	{"VolumeAttachment", "storage.k8s.io", false, func() apiObject { return &storagev1.VolumeAttachment{} }},
	{cluster.ValidatingWebhooks, registrationv1.GroupName, false, func() apiObject {
		return &registrationv1.ValidatingWebhookConfiguration{}
	}},
	{cluster.MutatingWebhooks, registrationv1.GroupName, false, func() apiObject {
		return &registrationv1.MutatingWebhookConfiguration{}
	}},
}

// kindOf returns nil for a kind that Refit does not need, such as a custom resource with a built-in's name.
// A hand-written object may leave out its API version.
func kindOf(d *document) *kind {
	group, _, grouped := strings.Cut(d.APIVersion, "/")
	if !grouped {
		group = ""
	}
	at := slices.IndexFunc(kinds, func(k kind) bool {
		return strings.EqualFold(k.name, strings.TrimSpace(d.Kind)) && (k.group == group || d.APIVersion == "")
	})
	if at < 0 {
		return nil
	}
	return &kinds[at]
}

func decodeAll(documents []document) ([]object, error) {
	var all []document
	for _, d := range documents {
		var err error
		if all, err = flatten(all, d); err != nil {
			return nil, err
		}
	}
	return inParallel(all, decode)
}

func decode(d *document) (object, error) {
	k := kindOf(d)
	switch {
	// To pass over a mangled node would hide its version. Other groups' kinds, such as Machine, do quote a node's status.
	case k == nil && !strings.Contains(d.APIVersion, "/") && bytes.Contains(d.body, []byte(`"nodeInfo"`)):
		return object{}, fmt.Errorf("an object has a node's status, but its kind is %.60q: correct that to Node, or %s", d.Kind, takeAgain)
	case k == nil:
		return object{}, nil
	case d.body == nil:
		return object{kind: k.name}, nil
	}
	api := k.blank()
	if err := d.into(api); err != nil {
		return object{}, err
	}
	if api.GetName() == "" {
		return object{}, fmt.Errorf("a %s has no metadata.name, so the file may be cut off: %s", k.name, takeAgain)
	}
	if k.namespaced && api.GetNamespace() == "" {
		api.SetNamespace(metav1.NamespaceDefault)
	}
	o := adapt(api, d.APIVersion)
	o.kind, o.change = k.name, cluster.Trim(api)
	return o, nil
}

func (d *document) into(api apiObject) error {
	if err := json.Unmarshal(d.body, api); err != nil {
		return fmt.Errorf("%s %.253q cannot be read (%.200s): correct that, or %s",
			d.Kind, api.GetName(), strings.TrimPrefix(err.Error(), "json: "), takeAgain)
	}
	return nil
}

// document is one object or list, as JSON without its bulk.
type document struct {
	metav1.TypeMeta
	body     []byte // all but the items
	hasItems bool
	items    []document
}

var listKind = regexp.MustCompile(`(?i)list\s*$`)

// isList takes a kind in another letter case for a list only if it has items: Allowlist is none.
func (d *document) isList() bool {
	return strings.HasSuffix(d.Kind, "List") || d.hasItems && (d.Kind == "" || listKind.MatchString(d.Kind))
}

// flatten appends the objects in a document. A typed list stays too: even empty, it shows that its kind was asked for.
func flatten(all []document, d document) ([]document, error) {
	if !d.isList() {
		return append(all, d), nil
	}
	itemType := metav1.TypeMeta{APIVersion: d.APIVersion, Kind: listKind.ReplaceAllString(d.Kind, "")}
	all = append(all, document{TypeMeta: itemType})
	for i, item := range d.items {
		if item.Kind == "" {
			item.TypeMeta = itemType
		}
		if item.Kind == "" {
			return nil, fmt.Errorf("item %d of its list has no kind: %s", i+1, takeAgain)
		}
		var err error
		if all, err = flatten(all, item); err != nil {
			return nil, err
		}
	}
	return all, nil
}

// adapt makes a hand-written or old object mean what a live one would, and notes what trimming would lose.
func adapt(api apiObject, apiVersion string) (o object) {
	switch typed := api.(type) {
	case *corev1.Node:
		o.openShift = hasOpenShiftKey(typed.Labels) || hasOpenShiftKey(typed.Annotations)
	case *corev1.Pod:
		assumeRunning(&typed.Status)
		o.component = componentOf(typed)
	case *policyv1.PodDisruptionBudget:
		// In v1beta1 an empty selector matches nothing, which v1 says with none.
		if s := typed.Spec.Selector; apiVersion == "policy/v1beta1" && s != nil && len(s.MatchLabels)+len(s.MatchExpressions) == 0 {
			typed.Spec.Selector = nil
		}
	}
	return o
}

func hasOpenShiftKey(set map[string]string) bool {
	for key := range set {
		if strings.HasPrefix(key, "node.openshift.io/") || strings.HasPrefix(key, "machineconfiguration.openshift.io/") {
			return true
		}
	}
	return false
}

func assumeRunning(status *corev1.PodStatus) {
	if status.Phase != "" {
		return
	}
	if reflect.ValueOf(status).Elem().IsZero() {
		status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	}
	status.Phase = corev1.PodRunning
}

// componentOf believes the spec's image only where nothing says what runs. A Pending pod runs nothing yet.
func componentOf(p *corev1.Pod) *events.Component {
	c, ok := cluster.ComponentOf(p)
	if !ok {
		return nil
	}
	if len(p.Status.ContainerStatuses) == 0 && p.Status.Phase != corev1.PodPending {
		main := max(0, slices.IndexFunc(p.Spec.Containers, func(other corev1.Container) bool { return other.Name == c.Name }))
		c.Version = version.OfImage(p.Spec.Containers[main].Image)
	}
	return &c
}
