package main

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

const (
	storageClass = "local"
	volumesDir   = "/var/lib/node/volumes"
	nodeLabel    = "kubernetes.io/hostname"
)

func (a *agent) addStorageClass(ctx context.Context) error {
	_, err := a.client.StorageV1().StorageClasses().Create(ctx, &storagev1.StorageClass{
		ObjectMeta: metav1.ObjectMeta{
			Name:        storageClass,
			Annotations: map[string]string{"storageclass.kubernetes.io/is-default-class": "true"},
		},
		Provisioner:       "test.invalid/local",
		VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer),
	}, metav1.CreateOptions{})
	return ignoreExists(err)
}

// provideVolumes gives a folder to each claim that was placed on this node, and removes those that were released.
// Nothing limits a folder's size.
func (a *agent) provideVolumes(ctx context.Context) error {
	claims, err := a.seen.Core().V1().PersistentVolumeClaims().Lister().List(labels.Everything())
	if err != nil {
		return err
	}
	var failures error
	for _, claim := range claims {
		if claim.Spec.VolumeName == "" && claim.Annotations["volume.kubernetes.io/selected-node"] == a.node {
			failures = errors.Join(failures, a.addVolume(ctx, claim))
		}
	}
	volumes, err := a.seen.Core().V1().PersistentVolumes().Lister().List(labels.Set{nodeLabel: a.node}.AsSelector())
	if err != nil {
		return err
	}
	for _, volume := range volumes {
		if volume.Status.Phase == corev1.VolumeReleased && volume.DeletionTimestamp == nil {
			err := a.client.CoreV1().PersistentVolumes().Delete(ctx, volume.Name, metav1.DeleteOptions{})
			failures = errors.Join(failures, err, os.RemoveAll(volume.Spec.Local.Path))
		}
	}
	return failures
}

func (a *agent) addVolume(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	dir := filepath.Join(volumesDir, string(claim.UID))
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	thisNode := corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{
		{Key: nodeLabel, Operator: corev1.NodeSelectorOpIn, Values: []string{a.node}},
	}}
	_, err := a.client.CoreV1().PersistentVolumes().Create(ctx, &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: "pvc-" + string(claim.UID), Labels: labels.Set{nodeLabel: a.node}},
		Spec: corev1.PersistentVolumeSpec{
			StorageClassName: storageClass,
			AccessModes:      claim.Spec.AccessModes,
			Capacity:         claim.Spec.Resources.Requests,
			ClaimRef: &corev1.ObjectReference{
				Namespace: claim.Namespace,
				Name:      claim.Name,
				UID:       claim.UID,
			},
			PersistentVolumeSource: corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: dir}},
			NodeAffinity: &corev1.VolumeNodeAffinity{
				Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{thisNode}},
			},
		},
	}, metav1.CreateOptions{})
	return ignoreExists(err)
}

func ignoreExists(err error) error {
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}
