"""A trained policy, apart from its run: acting, its file, evaluation, video and export."""
