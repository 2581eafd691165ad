package kubernetes

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"regexp"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/random"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/internal/hosted"
)

// A claim is all that a later process knows of a sandbox, so these names never change.
const (
	// partLabel is on all that the provider makes, with the value sandboxPart or probePart.
	partLabel   = "sandbind/part"
	sandboxPart = "sandbox"
	probePart   = "probe"
	// networkLabel selects a policy of manifests.yaml.
	networkLabel  = "sandbind/network"
	closedNetwork = "closed"
	openNetwork   = "open"
	probeNetwork  = "probe"
	// preparedLabel is set once the volume has its folders, after which they are never made again.
	preparedLabel = "sandbind/prepared"
	// specPrefix comes before the spec's labels.
	specPrefix = "spec.sandbind/"

	// metadataAnnotation has the spec's labels and annotations as JSON, and recipeAnnotation a recipe.
	metadataAnnotation = "sandbind/metadata"
	recipeAnnotation   = "sandbind/recipe"
	// envKey has Spec.Env as JSON, in the claim's Secret.
	envKey = "env"
)

// recipe is what each of a sandbox's Pods is made from. It is a stored format, and holds no secret.
type recipe struct {
	Options
	Image       string
	IdleSeconds int64
	HasEnv      bool
}

// idPattern matches a claim's name and its UID.
var idPattern = regexp.MustCompile(`^(sandbind-[0-9a-f]{24})\.[0-9a-f-]{36}$`)

func idOf(claim *corev1.PersistentVolumeClaim) string { return claim.Name + "." + string(claim.UID) }

// claimName is the same for each try with one token, so that a repeated create collides.
func claimName(token string) string {
	if token == "" {
		token = random.Hex(16)
	}
	return fmt.Sprintf("sandbind-%.12x", sha256.Sum256([]byte(token)))
}

func secretName(claim *corev1.PersistentVolumeClaim) string {
	return "sandbind-env-" + string(claim.UID)
}

// selectorLabels returns the labels that a listing can select by. Kubernetes refuses those with a dash at either end.
func selectorLabels(specLabels map[string]string) map[string]string {
	labels := map[string]string{partLabel: sandboxPart}
	for name, value := range specLabels {
		if len(validation.IsDNS1123Label(name))+len(validation.IsDNS1123Label(value)) == 0 {
			labels[specPrefix+name] = value
		}
	}
	return labels
}

func newClaim(spec providers.Spec, r recipe) *corev1.PersistentVolumeClaim {
	metadata, _ := json.Marshal(hosted.Metadata(spec)) // it has only text
	encoded, _ := json.Marshal(r)                      // its numbers are finite
	claim := &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{
			Name:        claimName(spec.Token),
			Labels:      selectorLabels(spec.Labels),
			Annotations: map[string]string{metadataAnnotation: string(metadata), recipeAnnotation: string(encoded)},
		},
		Spec: corev1.PersistentVolumeClaimSpec{
			AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			Resources: corev1.VolumeResourceRequirements{
				Requests: corev1.ResourceList{corev1.ResourceStorage: size(r.Disk)},
			},
		},
	}
	claim.Labels[networkLabel] = closedNetwork
	if spec.Network.Open {
		claim.Labels[networkLabel] = openNetwork
	}
	if r.StorageClass != "" {
		claim.Spec.StorageClassName = &r.StorageClass
	}
	return claim
}

func recipeOf(claim *corev1.PersistentVolumeClaim) (r recipe, _ error) {
	if json.Unmarshal([]byte(claim.Annotations[recipeAnnotation]), &r) != nil {
		return r, providerkit.Refuse(providers.ErrMismatch,
			"the claim's %s is not as this provider writes it", recipeAnnotation)
	}
	return r, nil
}

// ownedBy has the cluster remove an object once the claim has gone.
func ownedBy(claim *corev1.PersistentVolumeClaim) []metav1.OwnerReference {
	return []metav1.OwnerReference{{
		APIVersion: "v1",
		Kind:       "PersistentVolumeClaim",
		Name:       claim.Name,
		UID:        claim.UID,
		Controller: new(true), // kubectl drain refuses a Pod that has none.
	}}
}

func isOpen(object metav1.Object) bool { return object.GetLabels()[networkLabel] == openNetwork }
