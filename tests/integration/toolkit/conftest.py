from support.workspaces import context, ctx, outside, put, root

__all__ = ["context", "ctx", "outside", "put", "root"]
