// Package folders names the folders of the backups' storage. The names are part of the stored format.
package folders

import "github.com/sandbind/sandbind/binding"

// Tenant returns the prefix of all that is stored for a tenant.
func Tenant(tenant string) string { return binding.Key{Tenant: tenant}.Hash() + "/" }

// Session returns the prefix of all that is stored for a session.
func Session(key binding.Key) string { return Tenant(key.Tenant) + key.Hash() + "/" }
